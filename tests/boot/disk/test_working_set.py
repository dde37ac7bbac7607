"""What one run says of more memory and of a second cache, against runs with more memory."""

import json
import math

import pytest

from tests.boot.disk.images import make_disk, make_file_system
from tests.boot.guest import catch_up, machine_with_programs, sh
from tests.boot.hardware import device
from tests.python.log.encoder import underwatch

LEFT, SIZE = 16, 48  # MiB: what a balloon leaves free, and what the workloads use.
TOLERANCE = 0.15
REMNANT = 0.02  # Of the reads, at which thrashing has ended.
PAGE_KIB = 4

WORKLOADS = {
    "file in sequence": "read /mnt/file",
    "file at random": "pick /mnt/file",
    "device in sequence": f"read {device(1, 2)}",
    "device at random": f"pick {device(1, 2)}",
    "memory in sequence": "allocate -",
    "memory at random": "touch -",
}


@pytest.fixture(scope="module", params=["6.1", "6.12"])
def rig(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("working-set")
    image, log = folder / "disk.img", folder / "log"
    make_file_system(image, make_disk(image, "gpt", [100, SIZE, 128])[0], "ext4")
    options = {"kernel": request.param, "disk": image, "log": log, "lossless": True}
    with machine_with_programs(memory=192, disable="processes", **options) as machine:
        sh(
            machine,
            f"mount {device(1, 1)} /mnt; pages write /mnt/file {SIZE} 1; mkswap {device(1, 3)}",
        )
        kib_read(machine, "read /mnt/file", 0)  # Shrinks what the boot left behind.
        yield machine, log


def kib_read(machine, workload, extra):
    """With that much more memory. Only anonymous memory gets swap."""
    swap = f"swapon {device(1, 3)}" if workload.endswith("-") else ":"
    balloon = f"sync; echo 3 > /proc/sys/vm/drop_caches; pages balloon - {LEFT + extra} 1"
    end = (
        f"killall pages; swapoff {device(1, 3)} || :; while pidof pages >&2; do usleep 10000; done"
    )
    return int(sh(machine, f"{balloon}; {swap}; pages {workload} {SIZE} 1; {end}"))


@pytest.fixture
def lru_rig(rig):
    """The multi-generational LRU may hold on to a part of a scan, as its past decides."""
    switch = "/sys/kernel/mm/lru_gen/enabled"
    before = sh(rig[0], f"cat {switch}; echo n > {switch}").strip()
    yield rig
    sh(rig[0], f"echo {before} > {switch}")


def watch(machine, workload):
    """Returns when it began, and the KiB that the guest had to read again."""
    machine.enable("cache")
    since = catch_up(machine).time
    thrashing = kib_read(machine, workload, 0)
    catch_up(machine)
    machine.disable("cache")
    return since, thrashing


def ask(command, log, since, *options):
    return json.loads(underwatch(command, log, "--since", since, "--json", *options).stdout)


@pytest.mark.full
@pytest.mark.parametrize("name", WORKLOADS)
def test_the_estimate_is_near_what_larger_memories_show(rig, name):
    machine, log = rig
    since, thrashing = watch(machine, WORKLOADS[name])
    estimate = ask("working-set", log, since)["extra_mib"]

    # The memory that ends the thrashing must lie between these two.
    short, enough = math.ceil(estimate / (1 + TOLERANCE)), math.floor(estimate / (1 - TOLERANCE))
    remnants = [kib_read(machine, WORKLOADS[name], extra) / thrashing for extra in (short, enough)]
    print(
        f"\n{name}: {estimate} MiB; {remnants[0]:.0%} remain with {short},",
        f"{remnants[1]:.0%} with {enough}",
    )
    assert remnants[0] > REMNANT >= remnants[1]


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in WORKLOADS if not name.startswith("memory")])
def test_placement_matters_where_the_data_fits_only_in_both_caches_together(lru_rig, name):
    machine, log = lru_rig
    since, thrashing = watch(machine, WORKLOADS[name])
    tight, ample = rows = ask("cache-sim", log, since, "--sizes", "36,64")
    print(f"\n{name}:", *(f"{r['mib']}: {r['demand']:.0%}/{r['eviction']:.0%}" for r in rows))

    # At random, theory gives 40% and 25%, since the first pass can only miss.
    assert tight["eviction"] > tight["demand"] + 0.1
    assert tight["eviction"] * tight["reads"] * PAGE_KIB == pytest.approx(thrashing, rel=0.1)
    assert ample["eviction"] == pytest.approx(ample["demand"], abs=0.05)

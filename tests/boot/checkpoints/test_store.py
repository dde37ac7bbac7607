"""A store that fills up, the scratch partition, and power cuts."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.boot import journal
from tests.boot.checkpoints import rig
from tests.boot.checkpoints.emulator import bytes_written, cut_power, emulator_with
from tests.boot.checkpoints.rig import commit
from tests.boot.efi_guest import run_guest
from tests.boot.guest import catch_up, machine_with_programs, sh
from tests.boot.hardware import device
from underwatch import MachineError, OrderError, UnderwatchError
from underwatch.checkpoints.image import still_image
from underwatch.checkpoints.views import NOW, kept_disk

MIB = 1 << 20
SIZE = 12 * MIB
OLD = random.Random(6).randbytes(SIZE)
PATTERN = b"0123456789abcde\n"
NEW = PATTERN * (SIZE // len(PATTERN))

# One buffer serves for all, so that it is the disk's blocks that fill the store.
PREPARE = f"yes {PATTERN.decode().strip()} | head -c {MIB} > /dev/shm/pattern"
WRITE = f"""for at in $(seq 0 {SIZE // MIB - 1}); do
    dd if=/dev/shm/pattern of={device(1)} bs=64k seek=$((16 * at)) oflag=direct 2> /dev/null
done"""
COMPARE = f"""for at in $(seq 0 {SIZE // MIB - 1}); do
    dd if={device(1)} bs=64k skip=$((16 * at)) count=16 iflag=direct | cmp - /dev/shm/pattern
done"""


@pytest.fixture
def disk(tmp_path):
    (path := tmp_path / "disk").write_bytes(OLD)
    return path


def small_machine(disk, **options):
    return machine_with_programs(memory=256, disk=disk, timeout=600, **{"pool": 12, **options})


def until_full(machine, pool, script):
    job = pool.submit(sh, machine, script)
    while not machine.checkpoints().impasse:
        assert not job.done(), job.result()
        time.sleep(0.05)
    return job


def test_a_full_store_pauses_the_guest_and_drops_no_write(disk):
    with ThreadPoolExecutor() as pool, small_machine(disk, cpus=2) as machine:
        sh(machine, PREPARE)
        machine.checkpoint()
        job = until_full(machine, pool, "pages allocate - 40 1")
        assert machine.wait_for("pause", cause="full")
        assert "rollback" in machine.wait_for("alert", kind="store-full").detail
        assert (machine.status()["paused"], machine.status()["impasse"]) == (True, "full")
        machine.resume()
        assert machine.order("poll")["paused"]
        with pytest.raises(OrderError, match="waits for a rollback or a commit"):
            machine.checkpoint()
        machine.rollback()
        with pytest.raises(MachineError, match="a rollback undid"):
            job.result()

        job = until_full(machine, pool, WRITE)
        assert machine.diff(files=False).sectors[rig.SECOND_DISK][0].start == 0
        assert disk.read_bytes() == OLD
        assert 0 < commit(machine).sectors < SIZE // 512
        job.result()
        assert disk.read_bytes() == NEW

        with still_image(machine) as image:
            sh(machine, "pages allocate - 40 1")  # An image is given up, and the guest runs on.
            with pytest.raises(OrderError, match="no such checkpoint"):
                image.physical.read(MIB, 1)

        machine.enable("cache")  # It needs pages in a row, in a pool that has been full.
        machine.checkpoint()
        until_full(machine, pool, f"dd if=/dev/zero of={device(1)} bs=64k oflag=direct")
        machine.stop()
    assert disk.read_bytes() == NEW


def test_writes_spill_to_a_scratch_partition_that_the_guest_cannot_reach(disk, tmp_path):
    scratch, warnings = tmp_path / "scratch", []
    with small_machine(disk, scratch=scratch) as machine:
        sh(machine, PREPARE)
        machine.checkpoint()
        sh(machine, f"{WRITE}; {COMPARE}")
        assert machine.checkpoints().spilled > SIZE / 2
        assert disk.read_bytes() == OLD
        with scratch.open("rb") as file:
            assert PATTERN * 256 in file.read(32 * MIB)

        peek = (
            f"dd if={device(2, 1)} bs=1M count=16 iflag=direct 2> /dev/null | tr -d '\\0' | wc -c"
        )
        assert sh(machine, peek) == "0\n"
        poke = machine.exec(
            ["dd", "if=/dev/zero", f"of={device(2, 1)}", "bs=4k", "count=1", "oflag=direct"]
        )
        assert poke.status != 0
        assert "scratch" in machine.wait_for("alert", kind="disk-refused").detail

        with machine.checkpoint():  # A part of a spilled block, over an older layer.
            sh(machine, f"dd if=/dev/zero of={device(1)} bs=512 seek=20003 count=2 oflag=direct")
            wanted = NEW[: 20003 * 512] + bytes(1024) + NEW[20005 * 512 :]
            assert (
                kept_disk(machine, NOW, rig.SECOND_DISK).read(10_000_384, MIB)
                == wanted[10_000_384:][:MIB]
            )
        machine.commit(warn=warnings.append)
        assert (disk.read_bytes(), warnings, journal.read(scratch)) == (NEW, [], journal.Journal())

        machine.checkpoint()
        sh(machine, f"dd if=/dev/zero of={device(1)} bs=64k count=64")
        catch_up(machine)
    assert disk.read_bytes() == NEW, "`stop` equals a rollback"


def cut_after(pid, size, done):
    """Once the emulator has written so many more bytes, or has done its work."""
    end = bytes_written(pid) + size
    while bytes_written(pid) < end and not done.is_set():
        time.sleep(0.0002)
    cut_power(pid)


def cut_and_boot(disk, stage, share):
    """Returns the disk after the cut, and after the next boot."""
    scratch, done = disk.with_name("scratch"), threading.Event()
    machine = small_machine(disk, scratch=scratch, pool=64).start()
    sh(machine, PREPARE)
    machine.checkpoint()
    pooled = 8 * MIB  # An eighth of the pool.
    if stage == "commit":
        sh(machine, WRITE)
    work = {"interval": lambda: sh(machine, WRITE), "commit": machine.commit}[stage]
    size = {"interval": SIZE - pooled, "commit": SIZE + pooled}[stage]
    cutter = threading.Thread(target=cut_after, args=(emulator_with(disk), share * size, done))
    cutter.start()
    with suppress(UnderwatchError):
        work()
    done.set()
    cutter.join()
    with suppress(MachineError):
        machine.stop()
    after_cut, is_journaled = disk.read_bytes(), bool(journal.read(scratch).records)
    run = run_guest("greet", cpus=1, disk=disk, scratch=scratch)
    assert ("finished an interrupted commit" in run.link_text) == is_journaled
    assert journal.read(scratch) == journal.Journal()
    return after_cut, disk.read_bytes()


def test_the_next_boot_finishes_a_commit_that_a_power_cut_has_torn(disk):
    after_cut, after_boot = cut_and_boot(disk, "commit", 0.6)
    assert after_cut not in (OLD, NEW)
    assert after_boot == NEW


@pytest.mark.full
@pytest.mark.parametrize("seed", range(16))
def test_a_power_cut_at_any_point_leaves_the_disk_wholly_old_or_wholly_new(disk, seed):
    stage = "interval" if seed < 4 else "commit"
    after_cut, after_boot = cut_and_boot(disk, stage, 1.05 * random.Random(seed).random())
    assert after_boot in (
        (OLD,) if stage == "interval" else (OLD, NEW) if after_cut == OLD else (NEW,)
    )

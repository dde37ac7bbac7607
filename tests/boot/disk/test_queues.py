"""What AHCI and NVMe have and IDE lacks, under Linux in QEMU."""

import random
import re
from collections import Counter
from contextlib import contextmanager
from hashlib import sha256
from itertools import pairwise
from types import SimpleNamespace

import pytest

from tests.bench import disk_costs
from tests.boot.checkpoints.rig import commit
from tests.boot.disk.truth import TRACING
from tests.boot.guest import catch_up, machine_with_programs, of_type, sh
from underwatch import MachineError
from underwatch.emulator.hardware import Controller

pytestmark = pytest.mark.full

SECTOR, SIZE = 512, 16 << 20
OLD = random.Random(9).randbytes(SIZE)
SECOND = 1  # As the events number it.


@contextmanager
def booted(folder, controller, **options):
    (image := folder / "disk.img").write_bytes(OLD)
    options = {"cpus": 2, "memory": 256, "lossless": True, "enable": "disk", **options}
    with machine_with_programs(
        emulator="qemu", controller=controller, disk=image, timeout=None, **options
    ) as machine:
        sh(machine, f"mount -t tracefs none {TRACING}")
        yield SimpleNamespace(
            machine=machine,
            image=image,
            is_nvme=controller == "nvme",
            path=Controller(controller).device(1),
        )


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("ahci", "nvme")],
)
def shared(request, tmp_path_factory):
    with booted(tmp_path_factory.mktemp("queues"), request.param, append="iomem=relaxed") as rig:
        yield rig


@pytest.fixture
def rig(shared):
    with shared.image.open("r+b") as file:
        file.write(OLD)
    return shared


def during(rig, script):
    begin = catch_up(rig.machine)
    sh(rig.machine, script)
    catch_up(rig.machine)
    return [event for event in rig.machine.events if event.seq > begin.seq]


def requests_in(events, *ops):
    return [e for e in of_type(events, "disk.io") if e.device == SECOND and e.op in ops]


def reads_as(rig, content):
    script = f"dd if={rig.path} bs=1M iflag=direct 2> /dev/null | sha256sum"
    return sh(rig.machine, script).split()[0] == sha256(content).hexdigest()


def zeroed(sector, count):
    return OLD[: sector * SECTOR] + bytes(count * SECTOR) + OLD[(sector + count) * SECTOR :]


def scribble(rig):
    return f"dd if=/dev/zero of={rig.path} bs=4k seek=5 count=3 oflag=direct"


SCRIBBLED = zeroed(40, 24)


def check_parallel_readers(rig):
    switch = f"{TRACING}/events/block/block_rq_issue/enable"
    readers = f"""for cpu in 1 2 1 2; do
        taskset $cpu dd if={rig.path} of=/dev/null bs=4M count=2 iflag=direct &
    done; wait"""
    events = during(rig, f"echo > {TRACING}/trace; echo 1 > {switch}; {readers}; echo 0 > {switch}")
    number = sh(rig.machine, f"cat /sys/class/block/{rig.path[5:]}/dev").strip().replace(":", ",")
    trace = rig.machine.read_file(f"{TRACING}/trace").decode()
    hits = re.findall(rf"block_rq_issue: {number} R\w* .*?(\d+) \+ (\d+)", trace)
    requests = requests_in(events, "read")
    assert sum(event.sectors for event in requests) == 4 * (8 << 20) // SECTOR
    assert Counter((str(e.sector), str(e.sectors)) for e in requests) == Counter(hits)
    spans = sorted((e.time - e.age, e.time - e.age + e.duration) for e in requests)
    assert any(later[0] < earlier[1] for earlier, later in pairwise(spans))
    assert reads_as(rig, OLD)


def test_commands_overlap_in_linuxs_own_queues_and_each_is_logged_once(rig):
    check_parallel_readers(rig)
    if rig.is_nvme:
        lines = re.findall(
            r":((?: +\d+)+) .*MSI.* nvme1q[12]", sh(rig.machine, "cat /proc/interrupts")
        )
        assert [sum(map(int, line.split())) > 0 for line in lines] == [True, True]
    else:
        assert sh(rig.machine, "cat /sys/block/sdb/device/queue_depth") == "32\n"


@pytest.mark.parametrize("how", ["discard", "zero"])
def test_discarding_and_zeroing_are_writes_that_a_rollback_undoes(rig, how):
    script, new = f"disk-command {how} {rig.path} 2048 4096", zeroed(2048, 4096)
    with rig.machine.checkpoint():
        writes = requests_in(during(rig, script), "write")
        assert reads_as(rig, new)
        assert rig.image.read_bytes() == OLD
    assert sum(event.sectors for event in writes) == 4096
    assert min(event.sector for event in writes) == 2048
    assert not any("pio" in event or "failed" in event for event in writes)
    assert reads_as(rig, OLD)
    sh(rig.machine, script)
    assert rig.image.read_bytes() == new


def test_an_unknown_command_is_refused_only_during_a_checkpoint(rig):
    script = f"disk-command unknown {rig.path}"
    with rig.machine.checkpoint():
        events = during(rig, f"! {script}")
        assert reads_as(rig, OLD)
    assert {alert.kind for alert in of_type(events, "alert")} == {"disk-refused"}
    assert rig.image.read_bytes() == OLD
    (request,) = requests_in(during(rig, script), "other")
    assert (request.command, "failed" in request) == (0x80 if rig.is_nvme else 0xB0, False)
    if rig.is_nvme:
        assert rig.image.read_bytes() == bytes(SIZE)


def function_of(rig):
    return "0000:00:05.0" if rig.is_nvme else "0000:00:1f.2"


def upheavals(rig):
    """AHCI has the root's disk too, so these run from memory."""
    place = f"/sys/bus/pci/devices/{function_of(rig)}"
    driver = f"/sys/bus/pci/drivers/{'nvme' if rig.is_nvme else 'ahci'}"
    unbind = f"echo {function_of(rig)} > {driver}/unbind"
    reset = "nvme/nvme1/reset_controller" if rig.is_nvme else "ata2/host1/scsi_host/host1/scan"
    return {
        "reset": f"echo {1 if rig.is_nvme else '- - -'} > {place}/{reset}",
        "unbind": unbind,
        "rebind": f"{unbind}; echo {function_of(rig)} > {driver}/bind",
        "reset-function": f"{unbind}; echo 1 > {place}/reset || true",
        "off-the-bus": rf"printf '\0' | dd of={place}/config bs=1 seek=4 conv=notrunc",
    }


@pytest.mark.parametrize("name", ["reset", "unbind", "rebind", "reset-function", "off-the-bus"])
def test_a_rollback_brings_back_a_controller_that_the_guest_has_upset(rig, name):
    with rig.machine.checkpoint():
        sh(rig.machine, f"{scribble(rig)}; sync; {upheavals(rig)[name]}")
    check_parallel_readers(rig)
    assert not re.search("timeout|exception|rror", sh(rig.machine, "dmesg | grep -E 'nvme|ata'"))


def test_the_registers_stay_mediated_where_the_guest_moves_them_but_cannot_lie_over_ram(rig):
    """The hypervisor offers no multiplier on AHCI, and on NVMe only pages of 4 KiB."""
    place, elsewhere = f"/sys/bus/pci/devices/{function_of(rig)}", 0xD000_0000
    bar, register, wanted = (4, 4, 0x20) if rig.is_nvme else (9, 0, None)

    def move(address):
        words = address.to_bytes(8 if rig.is_nvme else 4, "little")
        text = "".join(f"\\{byte:o}" for byte in words)
        return f"printf '{text}' | dd of={place}/config bs=4 seek={bar} conv=notrunc 2> /dev/null"

    def read(offset):
        return int(sh(rig.machine, f"devmem {elsewhere + offset}"), 16)

    begin = catch_up(rig.machine)
    with rig.machine.checkpoint():
        sh(rig.machine, f"sync; devmem {elsewhere}; {move(elsewhere)}")
        list_address = read(0x28 if rig.is_nvme else 0x100)
        assert wanted in (None, read(register))
        sh(rig.machine, move(8 << 20))
        assert read(0x28 if rig.is_nvme else 0x100) == list_address
    assert any(list_address in bank for bank in rig.machine.memory_map())
    catch_up(rig.machine)
    alerts = [e.kind for e in of_type(rig.machine.events, "alert") if e.seq > begin.seq]
    assert alerts == ["device-overlap"]
    check_parallel_readers(rig)


def test_a_message_cannot_be_aimed_at_memory(rig):
    """QEMU has AHCI's MSI at 0x80 in the configuration, and NVMe's table at 0x2000 in its BAR."""
    place = f"/sys/bus/pci/devices/{function_of(rig)}"
    if rig.is_nvme:
        entry = f"$(($(head -c 18 {place}/resource) + 0x2000 + 16 * 9))"
        script = f"devmem {entry} 64 0x100812340; devmem {entry} 64"
    else:
        script = rf"""printf '\100\43\201\0\1\0\0\0' > /dev/shm/address
            dd if=/dev/shm/address of={place}/config bs=4 seek=33 conv=notrunc 2> /dev/null
            od -An -j132 -N8 -tx8 {place}/config"""
    sh(rig.machine, "od /bin/uw > /dev/shm/address; dd count=0 2> /dev/null; sync")
    with rig.machine.checkpoint():
        assert int(sh(rig.machine, script), 16) == 0xFEE1_2340


@pytest.mark.parametrize("controller", ["ahci", "nvme"])
def test_with_pins_for_interrupts_a_commit_follows_an_orderly_shutdown(tmp_path, controller):
    with booted(tmp_path, controller, append="pci=nomsi") as rig:
        with rig.machine.checkpoint():
            sh(rig.machine, scribble(rig))
        check_parallel_readers(rig)
        rig.machine.checkpoint()
        with pytest.raises(MachineError, match="tried to reset"):
            sh(rig.machine, f"{scribble(rig)}; reboot; sleep 100")
        assert rig.image.read_bytes() == OLD
        commit(rig.machine)
        assert rig.image.read_bytes() == SCRIBBLED


def test_namespaces_are_numbered_in_turn_and_may_have_large_blocks(tmp_path):
    arguments = ["-device", "nvme,id=more,addr=9,serial=more"]
    for number, block in ((2, 512), (5, 4096)):
        (image := tmp_path / str(number)).write_bytes(OLD[: number << 20])
        sizes = f"logical_block_size={block},physical_block_size={block}"
        arguments += ["-drive", f"file={image},format=raw,if=none,id=n{number}"]
        arguments += ["-device", f"nvme-ns,bus=more,drive=n{number},nsid={number},{sizes}"]
    with booted(tmp_path, "nvme", qemu_arguments=arguments) as rig:
        found = sh(rig.machine, "grep -l '^5$' /sys/block/nvme*/nsid")
        rig.path = f"/dev/{found.split('/')[3]}"
        rig.machine.checkpoint()
        writes = [e for e in of_type(during(rig, scribble(rig)), "disk.io") if e.device > SECOND]
        assert [(e.device, e.sector, e.sectors) for e in writes] == [
            (3, at, 8) for at in (40, 48, 56)
        ]
        assert reads_as(rig, SCRIBBLED[: 5 << 20])
        assert image.read_bytes() == OLD[: 5 << 20]
        commit(rig.machine)
        assert image.read_bytes() == SCRIBBLED[: 5 << 20]


def test_mediating_nvme_adds_5000_instructions_and_three_exits_at_most():
    """The exits are counted to a tenth, since timers come in between."""
    bare, mediated = disk_costs.measure()
    added = mediated.instructions - bare.instructions
    print(f"\n{bare=} {mediated=}: {added} more, for a target of {disk_costs.MAX_INSTRUCTIONS}")
    assert 0 < added <= disk_costs.MAX_INSTRUCTIONS
    assert 0 < round(mediated.exits - bare.exits, 1) <= disk_costs.MAX_EXITS

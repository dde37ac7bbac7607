"""A rollback brings back every byte, at any moment, and leaves the guest healthy."""

import random
import time

import pytest

from tests.bench import checkpoint_costs
from tests.boot.checkpoints import rig
from tests.boot.checkpoints.emulator import Ram
from tests.boot.checkpoints.rig import booted, commit, complaints, make_disk, under_load
from tests.boot.guest import catch_up, of_type, sh
from tests.boot.hardware import device, is_qemu
from underwatch import MachineError
from underwatch.dump.copier import sparse_hash

pytestmark = pytest.mark.xdist_group("checkpoints")
full = pytest.mark.full


def compare_rollbacks(machine, image, rounds):
    ram, cpus, chance = Ram(machine, image), range(machine.info.cpus), random.Random(6)

    def everything():
        registers = [machine.registers(cpu) for cpu in cpus]
        return ram.hashes(), registers, rig.file_hash(image), rig.spaces(machine)

    with under_load(machine):
        for _ in range(rounds):
            machine.pause()
            with machine.checkpoint() as checkpoint:
                before = everything()
                machine.resume()
                sh(machine, "pages touch - 2 1; head -c 50000 /bin/uw > /mnt/new; sync")
                sh(machine, f"sleep {chance.random() / 50:.4f}")
                machine.pause()
                assert rig.file_hash(image) == before[2] != rig.disk_as_seen(machine, image)
                undone = checkpoint.rollback()
                assert undone.pages > 512
                assert undone.sectors > 0
                assert everything() == before
                assert rig.disk_as_seen(machine, image) == before[2]
            machine.resume()
    assert complaints(machine) == []


def test_ram_registers_and_disk_equal_the_checkpoint(machine, image):
    compare_rollbacks(machine, image, 2)


@full
@pytest.mark.parametrize("cpus", [1, 2, 4])
@pytest.mark.parametrize(
    "options",
    [{}, {"kernel": "6.12", "cpu_model": "sapphire_rapids"}, {"append": "libata.dma=0 nox2apic"}],
    ids=["6.1", "6.12-five-levels", "pio-xapic"],
)
def test_they_do_on_any_machine(tmp_path, cpus, options):
    image = make_disk(tmp_path)
    with booted(image, cpus=cpus, **options) as machine:
        compare_rollbacks(machine, image, 6)
    rig.check_file_system(image)


def test_a_long_rollback_takes_no_running_process_for_a_new_one(machine):
    """It lasts for more than a tick of the hypervisor, which would sample each CPU."""
    start = catch_up(machine)
    for _ in range(2):
        machine.pause()
        with machine.checkpoint() as checkpoint:
            before = rig.spaces(machine)
            machine.resume()
            sh(machine, "pages allocate - 96 1; witness vectors & witness vectors & sleep 0.1")
            machine.pause()
            checkpoint.rollback()
            assert rig.spaces(machine) == before
        machine.resume()
    assert [alert for alert in rig.alerts(machine) if alert.seq > start.seq] == []


def pool_after_rollback(machine):
    with machine.paused():
        machine.rollback()
        return machine.status()["pool_used"]


def pool_at_rest(machine):
    """Without the tables that depend on where the processes' roots happen to lie."""
    machine.disable("processes")
    sizes = []
    for _ in range(3 if is_qemu() else 1):  # A queued disk command leaves a table for a moment.
        sh(machine, "sleep 1.1")
        sizes.append(machine.status()["pool_used"])
    machine.enable("processes")
    return min(sizes)


def shake(machine, rollbacks, seed):
    chance = random.Random(seed)

    def wait():
        time.sleep(chance.choice([0, 0.003, 0.06]) * chance.random())

    machine.enable("checkpoints")
    pool, start = pool_at_rest(machine), catch_up(machine)
    with under_load(machine):
        machine.checkpoint()
        wait()
        for _ in range(rollbacks):
            undone = machine.rollback()
            wait()
            if (step := chance.random()) < 0.3 and undone.depth < 3:
                machine.checkpoint()
            elif step < 0.6 and commit(machine).depth == 0:
                wait()
                machine.checkpoint()
            wait()
        while commit(machine).depth:
            pass
        with machine.checkpoint():
            sizes = {(wait(), pool_after_rollback(machine)) for _ in range(5)}
    assert len(sizes) == 1
    assert pool_at_rest(machine) == pool
    assert complaints(machine) == []

    clock = sh(
        machine,
        "cat /sys/devices/system/clocksource/*/current_clocksource; uw mark 1; sleep 2; uw mark 2",
    )
    catch_up(machine)
    events = [event for event in machine.events if event.seq > start.seq]
    first, second = (event.time for event in of_type(events, "mark") if event.text in ("1", "2"))
    assert clock == "tsc\n"
    assert 2 < second - first < (3 if is_qemu() else 2.1)  # QEMU's clock is the busy host's.
    assert len(of_type(events, "rollback")) >= rollbacks
    assert of_type(events, "alert", "lost") == []
    assert [event.time for event in events] == sorted(event.time for event in events)


def test_fifty_rollbacks_at_random_moments_leave_the_guest_healthy(machine, image):
    shake(machine, 50, seed=1)
    sh(machine, "umount /mnt")
    rig.check_file_system(image)
    sh(machine, f"mount {device(1)} /mnt")


@full
@pytest.mark.parametrize(
    ("cpus", "options"),
    [
        (1, {"append": "libata.dma=0"}),
        (2, {"kernel": "6.12", "scratch": True, "pool": 12}),
        (4, {}),
    ],
    ids=["pio", "6.12-spilling", "four-cpus"],
)
def test_so_do_a_thousand(tmp_path, cpus, options):
    image = make_disk(tmp_path)
    options = options | ({"scratch": tmp_path / "scratch"} if "scratch" in options else {})
    with booted(image, cpus=cpus, package="e2fsprogs", **options) as machine:
        shake(machine, 1000, seed=cpus)
        # The root's gigabytes would take too long to collect, so the guest checks it.
        sh(machine, "umount /mnt; mount -o remount,ro /; echo 3 > /proc/sys/vm/drop_caches")
        assert "Pass 5" in sh(machine, f"e2fsck -fn {device(0, 2)}")
    rig.check_file_system(image)


@pytest.mark.bochs
def test_a_checkpoint_and_a_rollback_are_cheap(machine):
    costs = checkpoint_costs.measure(machine, dirty_mib=20)
    assert 0 < costs.checkpoint <= checkpoint_costs.MAX_CHECKPOINT_TICKS
    assert 0 < costs.nested <= checkpoint_costs.MAX_CHECKPOINT_TICKS
    assert 512 < costs.large_rollback <= checkpoint_costs.MAX_TICKS_A_PAGE


def test_the_guests_clocks_go_back_with_it(machine):
    def uptime():
        return float(sh(machine, "cat /proc/uptime").split()[0])

    before, seconds = uptime(), 20 if is_qemu() else 300  # Only Bochs skips idle time.
    with machine.checkpoint():
        sh(machine, f"sleep {seconds}")
        assert uptime() > before + seconds
    assert before <= uptime() < before + seconds / 10


@pytest.mark.parametrize(
    ("script", "error", "impasse"),
    [
        ("echo c > /proc/sysrq-trigger", "kernel panicked: sysrq triggered crash", None),
        ("echo b > /proc/sysrq-trigger", "tried to reset", "reset"),
        ("echo triple > /sys/kernel/reboot/type; reboot -f", "tried to reset", "reset"),
        ("reboot; sleep 100", "tried to reset", "reset"),
    ],
    ids=["panic", "reset", "triple-fault", "orderly-reboot"],
)
def test_a_guest_that_has_crashed_comes_back(machine, image, script, error, impasse):
    sh(machine, "echo in memory > /dev/shm/note; echo on disk > /mnt/note; sync")
    with machine.checkpoint():
        with pytest.raises(MachineError, match=f"{error}.*rollback"):
            sh(machine, f"rm /dev/shm/note /mnt/note; sync; {script}")
        assert machine.checkpoints().impasse == impasse
        with pytest.raises(MachineError, match=error):
            sh(machine, "true")
        time.sleep(0.3)  # A panic goes on to stop the other CPU.
    again = (
        "echo 3 > /proc/sys/vm/drop_caches; taskset 2 cat /dev/shm/note; taskset 1 cat /mnt/note"
    )
    assert sh(machine, again) == "in memory\non disk\n"
    rig.clear_console(machine)
    with under_load(machine):
        pass
    assert complaints(machine) == []


def test_a_guest_that_has_overwritten_its_disks_comes_back(machine, image):
    contents = "echo 3 > /proc/sys/vm/drop_caches; sha256sum /bin/busybox /mnt/uw"
    before = sh(machine, f"cp /bin/uw /mnt; sync; {contents}")
    with machine.checkpoint():
        disk = rig.file_hash(image)
        wipe = "/dev/shm/dd if=/dev/zero bs=1M count=8 oflag=direct"
        sh(machine, f"cp /bin/busybox /dev/shm/dd; {wipe} of={device(1)}; {wipe} of={device(0, 2)}")
        assert rig.disk_as_seen(machine, image) == sparse_hash(bytes(image.stat().st_size))
        assert rig.file_hash(image) == disk
    assert sh(machine, f"{contents}; rm /mnt/uw") == before

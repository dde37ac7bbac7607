"""A guest with a second disk, the load that it runs, and what is compared across a rollback."""

import itertools
import re
from contextlib import contextmanager

from tests.boot.disk.images import MIB, SECTOR, Partition, make_file_system, tool
from tests.boot.guest import machine_with_programs, of_type, sh
from tests.boot.hardware import device, disk_number, is_qemu
from underwatch.checkpoints.views import NOW, kept_disk
from underwatch.dump.copier import sparse_hash

SECOND_DISK = disk_number(1)
DISK_MIB = 8
LOAD = """
witness vectors & witness vectors & witness clock &
witness disk /witness & witness disk /mnt/witness &
while :; do
    head -c 200000 /bin/uw > /mnt/copy; mkdir /mnt/dir; sync /mnt/copy; rm -r /mnt/copy /mnt/dir
done &
sleep 0.3
"""

_serial = itertools.count()


def make_disk(folder, size=DISK_MIB):
    image = folder / "disk.img"
    with image.open("wb") as file:
        file.truncate(size * MIB)
    make_file_system(image, Partition(device(1), 0, 0, size * MIB // SECTOR), "ext4")
    return image


@contextmanager
def booted(image, append="", **options):
    """Warnings reach the console, where no rollback can take them back."""
    options = {"memory": 256, "timeout": 850, **options}
    with machine_with_programs(disk=image, append=append, **options) as machine:
        sh(machine, f"dmesg -n 5; mount {device(1)} /mnt")
        clear_console(machine)
        yield machine


@contextmanager
def under_load(machine):
    group = sh(machine, f"{LOAD} echo $$").strip()
    yield
    assert sh(machine, "pidof witness | wc -w") == "5\n", complaints(machine)
    sh(machine, f"kill -9 -{group}; while pidof witness; do sleep 0.1; done")
    sh(machine, "rm -rf /witness /mnt/witness /mnt/copy /mnt/dir")


def clear_console(machine):
    text = f"rig: line {next(_serial)}."
    sh(machine, f"echo '<4>{text}' > /dev/kmsg")
    machine.wait_for_console(text)


def complaints(machine, in_qemu=False):
    """What the kernel has said since `clear_console`. In QEMU it also notices a busy host."""
    lines = re.findall(r"\[ *\d+\.\d+\] (.*\S)", machine.console.rpartition("rig: line")[2])
    in_qemu = in_qemu or is_qemu()
    return [line for line in lines if not (in_qemu and "hrtimer: interrupt took" in line)]


def spaces(machine):
    return {row["space"] for row in machine.ps()}


def alerts(machine, kind=None):
    return [event for event in of_type(machine.events, "alert") if kind in (None, event.kind)]


def disk_as_seen(machine, image):
    """The hash of the second disk with what has been redirected."""
    return kept_disk(machine, NOW, SECOND_DISK).hash(0, image.stat().st_size, sparse=True)


def file_hash(path):
    return sparse_hash(path.read_bytes())


def check_file_system(image):
    tool("e2fsck", "-fn", image)


def commit(machine):
    return machine.commit(warn=lambda text: None)

"""A guest with a second disk, the load that it runs, and what is compared across a rollback."""

import hashlib
import re
from contextlib import contextmanager
from typing import NamedTuple

from tests.boot.disk.images import MIB, SECTOR, Partition, make_file_system, tool
from tests.boot.guest import machine_with_programs, sh

SECOND_DISK = 2
DISK_MIB = 8
LOAD = """
witness vectors & witness vectors & witness clock &
witness disk /witness & witness disk /mnt/witness &
(while :; do cp /bin/uw /mnt/copy; mkdir /mnt/dir; sync /mnt/copy; rm -r /mnt/copy /mnt/dir; done) &
sleep 0.3
"""


class Fingerprint(NamedTuple):
    ram: list[bytes]
    registers: list[dict[str, int]]
    spaces: list[int]


def make_disk(folder, size=DISK_MIB):
    image = folder / "disk.img"
    with image.open("wb") as file:
        file.truncate(size * MIB)
    make_file_system(image, Partition("/dev/sdb", 0, 0, size * MIB // SECTOR), "ext4")
    return image


@contextmanager
def booted(image, append="", **options):
    """Warnings reach the console, where no rollback can take them back."""
    options = {"memory": 256, "timeout": 850, **options}
    with machine_with_programs(disk=image, append=append, **options) as machine:
        sh(machine, "dmesg -n 5; mount /dev/sdb /mnt; echo '<4>rig: ready' > /dev/kmsg")
        machine.wait_for_console("rig: ready")
        yield machine


@contextmanager
def under_load(machine):
    group = sh(machine, f"{LOAD} echo $$").strip()
    yield
    assert sh(machine, "pidof witness | wc -w") == "5\n"
    sh(machine, f"kill -9 -{group}; while pidof witness; do sleep 0.1; done; rm -rf /mnt/dir")


def complaints(machine):
    return re.findall(r"\[ *\d+\.\d+\] (.*\S)", machine.console.partition("rig: ready")[2])


def fingerprint(machine):
    """By orders that know nothing of checkpoints."""
    return Fingerprint(
        [machine.physical.hash(ram.start, len(ram), sparse=True) for ram in machine.memory_map()],
        [machine.registers(cpu) for cpu in range(machine.info.cpus)],
        sorted(machine.order("spaces", cursor=0)["spaces"][::5]),
    )


def file_hash(path):
    return hashlib.sha256(path.read_bytes()).digest()


def check_file_system(image):
    tool("e2fsck", "-fn", image)


def commit(machine):
    return machine.commit(warn=lambda text: None)

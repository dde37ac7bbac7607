"""Reads and writes the scratch partition's journal, as cow/journal.h describes it."""

import os
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

MAGIC, VERSION = b"Underwatch scratch", 1
SECTOR, BLOCK_SECTORS, DISKS = 512, 8, 16
BLOCK = SECTOR * BLOCK_SECTORS
HEADER, DISK, RECORD = (struct.Struct(form) for form in ("<24sIIQQ", "<IIQ", "<QIBB2x8H"))
CHECKSUM = slice(28, 32)

# In the emulator: where the partition of --scratch starts, and where the disks are plugged in.
START = 1 << 20
IDE_FUNCTION = 1 << 11 | 1 << 8
FIRST_PORT, SECOND_PORT = 0, 2


class Disk(NamedTuple):
    function: int
    port: int
    sectors: int


class Record(NamedTuple):
    block: int
    slot: int
    disk: int
    sectors: int
    before: tuple

    def named(self):
        return [at for at in range(BLOCK_SECTORS) if self.sectors >> at & 1]


@dataclass
class Journal:
    """With no arguments, an empty one."""

    disks: dict = field(default_factory=dict)  # By their index.
    records: list = field(default_factory=list)
    slots: dict = field(default_factory=dict)  # Each a block, by its number.
    first_slot: int = 0
    version: int = VERSION

    def header(self):
        fixed = HEADER.pack(MAGIC, self.version, 0, len(self.records), self.first_slot)
        disks = b"".join(DISK.pack(*self.disks.get(index, (0, 0, 0))) for index in range(DISKS))
        sector = bytearray((fixed + disks).ljust(SECTOR, b"\0"))
        sector[CHECKSUM] = checksum(sector).to_bytes(4, "little")
        return bytes(sector)

    def changes(self, disk=0):
        """The new content of each sector that is named on one disk, by its number."""
        return {
            record.block * BLOCK_SECTORS + at: _sector(self.slots[record.slot], at)
            for record in self.records
            if record.disk == disk
            for at in record.named()
        }


def checksum(sector):
    total = 0
    for (word,) in struct.iter_unpack("<Q", sector):
        total = (total + word + 1) * 0x9E3779B97F4A7C15 % 2**64
        total ^= total >> 32
    return total % 2**32


def between(old, new, port=SECOND_PORT):
    """The journal of a commit that takes one disk from these bytes to those."""
    journal = Journal({0: Disk(IDE_FUNCTION, port, len(old) // SECTOR)})
    for offset in range(0, len(old), BLOCK):
        was, fresh = old[offset : offset + BLOCK], new[offset : offset + BLOCK]
        if was == fresh:
            continue
        named = [at for at in range(BLOCK_SECTORS) if _sector(was, at) != _sector(fresh, at)]
        before, slot = [0] * BLOCK_SECTORS, bytearray(b"?" * BLOCK)
        for at in named:
            before[at] = checksum(_sector(was, at)) % 2**16
            slot[at * SECTOR : (at + 1) * SECTOR] = _sector(fresh, at)
        number, mask = len(journal.slots), sum(1 << at for at in named)
        journal.records.append(Record(offset // BLOCK, number, 0, mask, tuple(before)))
        journal.slots[number] = bytes(slot)
    journal.first_slot = 1 + -(-len(journal.records) * RECORD.size // BLOCK)
    return journal


def write(image, journal, start=START):
    """Into a file that exists, at the partition's offset."""
    records = b"".join(RECORD.pack(*each[:-1], *each.before) for each in journal.records)
    with image.open("r+b") as file:
        os.pwrite(file.fileno(), journal.header(), start)
        os.pwrite(file.fileno(), records, start + BLOCK)
        for number, content in journal.slots.items():
            os.pwrite(file.fileno(), content, start + (journal.first_slot + number) * BLOCK)


def read(image, start=START):
    """Fails unless the header is whole. Of the slots it takes those that records name."""
    with image.open("rb") as file:

        def take(block, size):
            return os.pread(file.fileno(), size, start + block * BLOCK)

        header = bytearray(take(0, SECTOR))
        magic, version, claimed, count, first_slot = HEADER.unpack_from(header)
        header[CHECKSUM] = bytes(4)
        assert (magic.rstrip(b"\0"), claimed) == (MAGIC, checksum(header))
        disks = map(Disk._make, DISK.iter_unpack(header[HEADER.size :][: DISKS * DISK.size]))
        rows = RECORD.iter_unpack(take(1, count * RECORD.size))
        records = [Record(*row[:4], row[4:]) for row in rows]
        slots = {record.slot: take(first_slot + record.slot, BLOCK) for record in records}
    used = {index: disk for index, disk in enumerate(disks) if disk.sectors}
    return Journal(used, records, slots, first_slot, version)


def _sector(data, number):
    return data[number * SECTOR : (number + 1) * SECTOR]

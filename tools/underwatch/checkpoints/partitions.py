"""Reads a GPT or an MBR, and numbers the partitions as Linux does (block/partitions/)."""

import struct
from typing import NamedTuple

from underwatch.checkpoints.cached_disk import CachedDisk
from underwatch.checkpoints.limits import DamageError, Warnings
from underwatch.units import SECTOR

_MBR_ENTRY = struct.Struct("<B3xB3xII")
_MBR_ENTRIES = slice(446, 510)
_MBR_SIGNATURE = b"\x55\xaa"
_BOOT_FLAGS = (0, 0x80)
_EXTENDED = (0x05, 0x0F, 0x85)
_PROTECTIVE = 0xEE
_FIRST_LOGICAL = 5
_GPT_HEADER = struct.Struct("<8s64xQII")
_GPT_ENTRY = struct.Struct("<16s16xQQ80x")
_MAX_PARTITIONS = 255


class Partition(NamedTuple):
    number: int
    sectors: range


WHOLE_DISK = Partition(0, range(1 << 53))


class _Slot(NamedTuple):
    flag: int
    kind: int
    start: int
    size: int


class Table:
    """`raw` is all that it was read from, for telling whether it changed."""

    def __init__(self, disk: CachedDisk, warnings: Warnings) -> None:
        self.partitions: list[Partition] = []
        self.raw = b""
        self._disk = disk
        with warnings.reading("its partition table"):
            self._read()

    def _read(self) -> None:
        slots = self._slots(0)
        if any(slot.flag not in _BOOT_FLAGS for slot in slots):
            return  # It is a file system's boot sector.
        if any(slot.kind == _PROTECTIVE for slot in slots):
            self._read_gpt()
            return
        for number, slot in enumerate(slots, 1):
            if slot.size and slot.kind not in _EXTENDED:
                self._add(number, slot.start, slot.size)
        number = _FIRST_LOGICAL
        for slot in slots:
            if slot.size and slot.kind in _EXTENDED:
                number = self._read_chain(slot.start, number)

    def _read_chain(self, first: int, number: int) -> int:
        seen, here = set(), first
        while here not in seen:
            seen.add(here)
            slots = [slot for slot in self._slots(here) if slot.size]
            for slot in slots:
                if slot.kind not in _EXTENDED:
                    self._add(number, here + slot.start, slot.size)
                    number += 1
            links = [slot.start for slot in slots if slot.kind in _EXTENDED]
            if not links:
                return number
            if max(number, len(seen)) > _MAX_PARTITIONS:
                break
            here = first + links[0]
        raise DamageError("the chain of logical partitions does not end")

    def _read_gpt(self) -> None:
        """Checksums do not count: a running guest still uses the partitions that it knows."""
        header = self._disk.read(SECTOR, SECTOR)
        self.raw += header
        signature, start, count, size = _GPT_HEADER.unpack_from(header)
        if signature != b"EFI PART" or size != _GPT_ENTRY.size:
            raise DamageError("the GPT's header is damaged")
        entries = self._disk.read(start * SECTOR, min(count, _MAX_PARTITIONS) * size)
        self.raw += entries
        for number, (kind, first, last) in enumerate(_GPT_ENTRY.iter_unpack(entries), 1):
            if any(kind):
                self._add(number, first, last + 1 - first)

    def _slots(self, sector: int) -> list[_Slot]:
        data = self._disk.read(sector * SECTOR, SECTOR)
        if not data.endswith(_MBR_SIGNATURE):
            return []
        self.raw += data[_MBR_ENTRIES]
        return [_Slot(*fields) for fields in _MBR_ENTRY.iter_unpack(data[_MBR_ENTRIES])]

    def _add(self, number: int, start: int, size: int) -> None:
        self.partitions.append(Partition(number, range(start, start + size)))

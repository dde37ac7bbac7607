"""Where each format keeps each range of RAM.

A dump is resumed on these offsets: a change to them needs a new version in partial.py.
"""

import struct
from dataclasses import dataclass
from typing import NamedTuple

from underwatch.units import PAGE_SIZE

FORMATS = ("elf", "lime", "raw")

_LIME_HEADER = struct.Struct("<IIQQ8x")
_LIME_MAGIC, _LIME_VERSION = 0x4C694D45, 1

# Before a core's RAM: room for its segment table and VMCOREINFO, and for each CPU's notes. It
# does not depend on the kernel, which one attempt may know and the next not.
_CORE_ROOM, _CORE_ROOM_PER_CPU = 16 * PAGE_SIZE, PAGE_SIZE


class Extent(NamedTuple):
    """A range of memory, and its offset in the file."""

    address: int
    size: int
    offset: int

    def split(self, size: int) -> list["Extent"]:
        return [
            Extent(self.address + start, min(size, self.size - start), self.offset + start)
            for start in range(0, self.size, size)
        ]


@dataclass(frozen=True)
class Layout:
    format: str
    extents: list[Extent]

    @property
    def size(self) -> int:
        return self.extents[-1].offset + self.extents[-1].size

    @property
    def ram(self) -> int:
        return sum(extent.size for extent in self.extents)


def lay_out(format: str, ranges: list[range], cpus: int) -> Layout:
    extents = []
    offset = _CORE_ROOM + cpus * _CORE_ROOM_PER_CPU if format == "elf" else 0
    for ram in ranges:
        if format == "raw":
            offset = ram.start
        elif format == "lime":
            offset += _LIME_HEADER.size
        extents.append(Extent(ram.start, len(ram), offset))
        offset += len(ram)
    return Layout(format, extents)


def lime_headers(layout: Layout) -> dict[int, bytes]:
    """By their offsets in the file."""
    return {
        offset - _LIME_HEADER.size: _LIME_HEADER.pack(
            _LIME_MAGIC, _LIME_VERSION, address, address + size - 1
        )
        for address, size, offset in layout.extents
    }

"""The layout and the head of one process's ELF core."""

import struct
from dataclasses import dataclass

from underwatch import elf
from underwatch.dump.core import origin_note, prstatus
from underwatch.dump.formats import Extent, Layout
from underwatch.dump.user_pages import Area
from underwatch.units import PAGE_SIZE

_NT_PRPSINFO, _NT_AUXV = 3, 6
_PRPSINFO = struct.Struct("<24xI12x16s79sx")  # With only pr_pid, pr_fname and pr_psargs filled.


@dataclass
class ProcessFacts:
    """What a core says of its process, as far as the guest's kernel has told it."""

    pid: int | None = None
    name: str | None = None
    registers: dict[str, int] | None = None
    auxiliary_vector: bytes = b""

    def notes(self) -> bytes:
        if self.pid is None:
            return b""
        name = (self.name or "").encode()
        notes = prstatus(self.pid, self.registers) if self.registers else b""
        notes += elf.note("CORE", _NT_PRPSINFO, _PRPSINFO.pack(self.pid, name, name))
        if self.auxiliary_vector:
            notes += elf.note("CORE", _NT_AUXV, self.auxiliary_vector)
        return notes


def plan_core(
    areas: list[Area], facts: ProcessFacts, origin: dict[str, object]
) -> tuple[Layout, bytes]:
    """Where each area goes in the file, and all that comes before them."""
    notes = facts.notes() + origin_note(origin)
    notes_at = elf.header_size(len(areas) + 1)
    segments = [elf.Segment(elf.PT_NOTE, 0, notes_at, 0, 0, len(notes), 0, 4)]
    offset = notes_at + len(notes)
    offset += -offset % PAGE_SIZE
    for address, size, writable, executable in areas:
        flags = elf.PF_R | elf.PF_W * writable | elf.PF_X * executable
        segments.append(elf.Segment(elf.PT_LOAD, flags, offset, address, 0, size, size, PAGE_SIZE))
        offset += size
    extents = [Extent(load.virtual, load.file_size, load.offset) for load in segments[1:]]
    return Layout("process", extents), elf.header(elf.ET_CORE, segments) + notes

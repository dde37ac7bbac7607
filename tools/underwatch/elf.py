"""The pieces of a 64-bit x86 ELF file, for writing one. The names are those of elf(5)."""

import struct
from typing import NamedTuple

ET_EXEC, ET_CORE = 2, 4
PT_LOAD, PT_NOTE = 1, 4
PF_X, PF_W, PF_R, PF_RWX = 1, 2, 4, 7

HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SEGMENT = struct.Struct("<IIQQQQQQ")
SECTION = struct.Struct("<IIQQQQIIQQ")

_IDENTITY = b"\x7fELF\x02\x01\x01"  # 64 bits, little-endian, version 1
_EM_X86_64 = 62
_PN_XNUM = 0xFFFF


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    virtual: int
    physical: int
    file_size: int
    memory_size: int
    align: int = 0


def header(kind: int, segments: list[Segment], sections: int = 0, sections_at: int = 0) -> bytes:
    """The file's header with its segment table. The last section holds the sections' names."""
    count, table = len(segments), b"".join(SEGMENT.pack(*segment) for segment in segments)
    if count >= _PN_XNUM:  # Too many for the header, so a lone section has their number.
        assert not sections
        sections, sections_at = 1, HEADER.size + len(table)
        table += SECTION.pack(0, 0, 0, 0, 0, 0, 0, count, 0, 0)
    program_table = (HEADER.size, sections_at, 0, HEADER.size, SEGMENT.size, min(count, _PN_XNUM))
    section_table = (SECTION.size, sections, max(sections - 1, 0))
    return HEADER.pack(_IDENTITY, kind, _EM_X86_64, 1, 0, *program_table, *section_table) + table


def header_size(segments: int) -> int:
    return HEADER.size + segments * SEGMENT.size + (SECTION.size if segments >= _PN_XNUM else 0)


def note(owner: str, kind: int, content: bytes) -> bytes:
    name = owner.encode() + b"\0"
    return struct.pack("<III", len(name), len(content), kind) + padded(name, 4) + padded(content, 4)


def padded(data: bytes, multiple: int) -> bytes:
    return data + bytes(-len(data) % multiple)

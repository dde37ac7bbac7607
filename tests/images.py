"""Reads the dump formats by their specifications, with none of the product's code."""

import struct

from elftools.elf.elffile import ELFFile

PAGE = 4096
LIME_HEADER = struct.Struct("<4sIQQ8s")


def core_extents(path):
    """The file offset of each range of physical addresses."""
    with path.open("rb") as file:
        loads = ELFFile(file).iter_segments("PT_LOAD")
        return {range(s["p_paddr"], s["p_paddr"] + s["p_filesz"]): s["p_offset"] for s in loads}


def core_pages(path):
    """The rights, as in /proc/PID/maps, and the content of each page, by its virtual address."""
    pages = {}
    with path.open("rb") as file:
        for load in ELFFile(file).iter_segments("PT_LOAD"):
            rights = "".join(c if load["p_flags"] & 4 >> n else "-" for n, c in enumerate("rwx"))
            data = load.data()
            for start in range(0, load["p_memsz"], PAGE):
                pages[load["p_vaddr"] + start] = rights, data[start : start + PAGE]
    return pages


def lime_extents(path):
    extents = {}
    with path.open("rb") as file:
        while header := file.read(LIME_HEADER.size):
            magic, version, first, last, reserved = LIME_HEADER.unpack(header)
            assert (magic, version, reserved) == (b"EMiL", 1, bytes(8))
            extents[range(first, last + 1)] = file.tell()
            file.seek(last + 1 - first, 1)
        assert file.tell() == path.stat().st_size
    return extents


def core_notes(path):
    """The contents of the notes, by owner."""
    notes = {}
    with path.open("rb") as file:
        for segment in ELFFile(file).iter_segments("PT_NOTE"):
            for note in segment.iter_notes():
                notes.setdefault(note["n_name"], []).append(note["n_descdata"])
    return notes


def joined(ranges):
    """With neighbours made one."""
    result = []
    for ram in ranges:
        if result and result[-1].stop == ram.start:
            ram = range(result.pop().start, ram.stop)
        result.append(ram)
    return result


def read(path, extents, address, size):
    data = b""
    with path.open("rb") as file:
        while len(data) < size:
            at = address + len(data)
            [(ram, offset)] = [item for item in extents.items() if at in item[0]]
            file.seek(offset + at - ram.start)
            piece = file.read(min(size - len(data), ram.stop - at))
            assert piece
            data += piece
    return data

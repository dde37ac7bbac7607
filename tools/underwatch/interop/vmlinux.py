"""A `vmlinux` for GDB and drgn. It has symbols and types, and leaves the bytes to the guest."""

import struct
from bisect import bisect_right
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from underwatch import elf
from underwatch.interop.dwarf import dwarf
from underwatch.linux.btf import Btf
from underwatch.linux.errors import CorruptKernelError
from underwatch.linux.symbols import CODE_TYPES, KERNEL_MAP, Symbols
from underwatch.linux.variables import room
from underwatch.paths import AnyPath

if TYPE_CHECKING:
    from underwatch.linux import Kernel

_SHT_PROGBITS, _SHT_SYMTAB, _SHT_STRTAB, _SHT_NOTE, _SHT_NOBITS = 1, 2, 3, 7, 8
_DATA, _CODE = 0b011, 0b110  # SHF_ALLOC, with SHF_WRITE or SHF_EXECINSTR
_SHN_ABS = 0xFFF1
_STB_GLOBAL = 0x10
_STT_OBJECT, _STT_FUNC = 1, 2
_NT_GNU_BUILD_ID = 3
_SYMBOL = struct.Struct("<IBxHQQ")

# Each section reaches from its symbol to the next one's. drgn knows a kernel by `.init.text`.
_SECTION_STARTS = {
    "_text": (".text", _CODE),
    "__start_rodata": (".rodata", _DATA),
    "_sdata": (".data", _DATA),
    "_sinittext": (".init.text", _CODE),
    "_einittext": (".init.data", _DATA),
    "__bss_start": (".bss", _DATA),
}


class _Section(NamedTuple):
    name: str
    type: int
    data: bytes = b""
    flags: int = 0
    span: range = range(0)
    link: int = 0
    info: int = 0


def write_vmlinux(kernel: "Kernel", path: AnyPath, *, relocated: bool = False) -> None:
    """With the addresses that it was linked at, or if `relocated` with those of this boot."""
    symbols = kernel.symbols if relocated else kernel.symbols.slid(0)
    Path(path).write_bytes(vmlinux(symbols, kernel.types, kernel.build_id))


def vmlinux(symbols: Symbols, types: Btf, build_id: str) -> bytes:
    image = _image_sections(symbols)
    sections = [_Section("", 0), *image]
    sections += _symbol_table(symbols, image, strings_index=len(sections) + 1)
    if build_id:
        note = elf.note("GNU", _NT_GNU_BUILD_ID, bytes.fromhex(build_id))
        sections.append(_Section(".notes", _SHT_NOTE, note))
    sections += [
        _Section(name, _SHT_PROGBITS, data) for name, data in dwarf(symbols, types).items()
    ]
    start, size = image[0].span.start, image[-1].span.stop - image[0].span.start
    load = elf.Segment(elf.PT_LOAD, elf.PF_RWX, 0, start, start - KERNEL_MAP, 0, size, 1)
    return _assemble(load, sections)


def _image_sections(symbols: Symbols) -> list[_Section]:
    if symbols["_text"] < KERNEL_MAP:
        raise CorruptKernelError("`_text` lies outside the kernel's image")
    starts = {symbols["_text"]: _SECTION_STARTS["_text"]}
    for name, section in _SECTION_STARTS.items():
        if (address := symbols.get(name) or 0) >= KERNEL_MAP:
            starts.setdefault(address, section)
    end = min(max(symbol.address for symbol in symbols) + 1, 2**64 - 1)
    return [
        _Section(starts[start][0], _SHT_NOBITS, flags=starts[start][1], span=range(start, stop))
        for start, stop in pairwise([*sorted(starts), end])
    ]


def _symbol_table(symbols: Symbols, image: list[_Section], strings_index: int) -> list[_Section]:
    starts = [section.span.start for section in image]
    entries, strings = [bytes(_SYMBOL.size)], bytearray(1)
    for symbol in sorted(symbols, key=lambda symbol: symbol.type.isupper()):  # Local ones first.
        # Per-CPU offsets lie in no section, so that no tool slides them.
        section = bisect_right(starts, symbol.address) or _SHN_ABS
        is_code = section != _SHN_ABS and image[section - 1].flags == _CODE
        info = _STT_FUNC if is_code and symbol.type in CODE_TYPES else _STT_OBJECT
        info |= _STB_GLOBAL if symbol.type.isupper() else 0
        size = room(symbols, symbol)
        entries.append(_SYMBOL.pack(len(strings), info, section, symbol.address, size))
        strings += symbol.name.encode() + b"\0"
    first_global = 1 + sum(not symbol.type.isupper() for symbol in symbols)
    return [
        _Section(".symtab", _SHT_SYMTAB, b"".join(entries), link=strings_index, info=first_global),
        _Section(".strtab", _SHT_STRTAB, bytes(strings)),
    ]


def _assemble(load: elf.Segment, sections: list[_Section]) -> bytes:
    names = "".join(f"{section.name}\0" for section in sections) + ".shstrtab\0"
    sections = [*sections, _Section(".shstrtab", _SHT_STRTAB, names.encode())]
    body, table = bytearray(elf.header_size(1)), bytearray(elf.SECTION.size)
    name_offset = 1
    for name, type, data, flags, span, link, info in sections[1:]:
        align, entry_size = (8, _SYMBOL.size) if type == _SHT_SYMTAB else (4 if data else 1, 0)
        place = (span.start, len(body), len(data) or len(span))
        table += elf.SECTION.pack(name_offset, type, flags, *place, link, info, align, entry_size)
        body += elf.padded(data, 8)
        name_offset += len(name) + 1
    head = elf.header(elf.ET_EXEC, [load], len(sections), len(body))
    return head + body[len(head) :] + table

"""Source lines and variables, from the DWARF of a vmlinux. Only the units asked for are parsed."""

import difflib
import os
import posixpath
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from elftools.common.exceptions import DWARFError, ELFError
from elftools.common.utils import struct_parse
from elftools.construct import ConstructError
from elftools.dwarf.compileunit import CompileUnit
from elftools.dwarf.die import DIE
from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DWARFInfo
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import NoteSection

from underwatch.errors import UnderwatchError
from underwatch.linux.dwarf_locations import (
    Locations,
    UnreadableError,
    inherited,
    name_of,
    spans,
)
from underwatch.linux.symbols import KERNEL_MAP

_REMEDY = "give the vmlinux from the kernel's debug package, linux-image-RELEASE-dbg"
_SECTIONS = (".debug_info", ".debug_abbrev", ".debug_line", ".debug_aranges")
_VARIABLES = ("DW_TAG_formal_parameter", "DW_TAG_variable")
_INNER_SCOPES = ("DW_TAG_lexical_block", "DW_TAG_inlined_subroutine")
_TAG_COMPILE_UNIT = b"\x11"
_END_OF_ABBREVIATION = b"\0\0"
_MAX_CANDIDATES = 8

# pyelftools checks little, so bad data shows as almost anything.
_DAMAGE = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    ConstructError,
    DWARFError,
    ELFError,
    LookupError,
    MemoryError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
    zlib.error,
)


def installed_debug_file(release: str) -> Path | None:
    """Where Debian's package puts it. The guest chooses `release`, so it may lead nowhere else."""
    return next((each for each in _INSTALLED.glob("*") if each.name == f"vmlinux-{release}"), None)


_INSTALLED = Path("/usr/lib/debug/boot")


class DebugInfoError(UnderwatchError):
    """The file has no usable DWARF, or that has no answer."""


class _Source(NamedTuple):
    name: str  # As the compiler was given it.
    path: str  # With the compiler's folder.
    unit: CompileUnit


class DebugInfo:
    """Every address, in or out, is that of the running kernel: `slide` from where it was linked."""

    def __init__(self, path: str | os.PathLike[str], slide: int = 0) -> None:
        self._path, self._slide = path, slide
        if not os.path.isfile(path) or not os.access(path, os.R_OK):  # noqa: PTH113 (never raises)
            raise DebugInfoError(f"{path} is no readable file: check the path")
        with self._guard(), Path(path).open("rb") as file:
            if file.read(4) != b"\x7fELF":
                raise DebugInfoError(f"{path} is no ELF file: {_REMEDY}")
            elf = ELFFile(file)
            if elf["e_machine"] != "EM_X86_64" or elf["e_type"] not in ("ET_EXEC", "ET_DYN"):
                raise DebugInfoError(f"{path} is no linked x86-64 program: {_REMEDY}")
            if missing := [name for name in _SECTIONS if not elf.get_section_by_name(name)]:
                raise DebugInfoError(f"{path} has no DWARF ({missing[0]} is missing): {_REMEDY}")
            self.build_id = _build_id(elf)
            is_kernel = any(section["sh_addr"] >= KERNEL_MAP for section in elf.iter_sections())
            self._lowest_slid = KERNEL_MAP if is_kernel else 0
            # A vmlinux may keep its relocations, but the linker has applied them.
            dwarf = elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        self._open: _Index | None = _Index(dwarf, Locations(dwarf, self._slid))

    def close(self) -> None:
        if self._open:
            self._open.close()
        self._open = None

    def addresses(self, file: str, line: int) -> list[int]:
        """The line's first statement in each function, or inlined copy of one, that has it."""
        with self._guard():
            units = [self._index.unit(source.unit) for source in self._sources(file)]
            if found := {pc for unit in units for pc in unit.addresses(line)}:
                return sorted(map(self._slid, found))
            later = sorted({at for unit in units for at in unit.statements if at > line})
            for other in later:
                if any(unit.addresses(other) for unit in units):
                    raise DebugInfoError(f"{file}:{line} has no code: try line {other}")
        raise DebugInfoError(f"{file} has no code at or after line {line}: try an earlier line")

    def names(self, address: int, line: int | None = None) -> list[str]:
        """The parameters and locals in scope, innermost first, even those optimised out.

        A function that a line calls, inlined, often starts at the line's own address. Given the
        line that the address came from, such a function's names do not hide those of the line.
        """
        with self._guard():
            return list(_locals(self._scopes(address, line)))

    def local(self, address: int, name: str, line: int | None = None) -> str | None:
        """An expression for a parameter or local, or None if there is no such name in scope."""
        with self._guard():
            scopes = self._scopes(address, line)
            variable = _locals(scopes).get(name)
            return self._expression(variable, scopes[-1], address) if variable else None

    def variable(self, name: str, address: int) -> str | None:
        """An expression for a global or static that the unit at the address knows, or None."""
        with self._guard():
            if not (unit := self._index.unit_at(self._linked(address))):
                return None
            variable = unit.variables.get(name)
            for scope in [] if variable else self._scopes(address):  # `extern` within a function
                for die in _variables(scope):
                    if name_of(die) == name and inherited(die, "DW_AT_external"):
                        variable = die
            return self._expression(variable, None, address) if variable else None

    @property
    def _index(self) -> "_Index":
        if self._open is None:
            raise DebugInfoError(f"{self._path} has been closed: open it again")
        return self._open

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise DebugInfoError(f"{self._path} is damaged or cut short: {_REMEDY}") from error

    def _slid(self, linked: int) -> int:
        return linked + self._slide if linked >= self._lowest_slid else linked

    def _linked(self, address: int) -> int:
        return address - self._slide

    def _scopes(self, address: int, line: int | None = None) -> list[DIE]:
        pc = self._linked(address)
        unit = self._index.unit_at(pc)
        return unit.scopes(pc, line) if unit else []

    def _expression(self, variable: DIE, function: DIE | None, address: int) -> str:
        try:
            return self._index.locations.expression(variable, function, self._linked(address))
        except UnreadableError as reason:
            remedy = "try a line near by, or another variable" if function else "try another"
            raise DebugInfoError(
                f"`{name_of(variable)}` {reason} at {address:#x}: {remedy}"
            ) from None

    def _sources(self, file: str) -> list[_Source]:
        """Several only if one file was compiled several times."""
        sources, wanted = self._index.sources, posixpath.normpath(file)
        # Without the first, kernel/signal.c could not be told from arch/x86/kernel/signal.c.
        found = [source for source in sources if wanted in (source.name, source.path)]
        found = found or [source for source in sources if source.path.endswith(f"/{wanted}")]
        if not found:
            depth = wanted.count("/") + 1
            tails = {"/".join(source.name.split("/")[-depth:]) for source in sources}
            close = difflib.get_close_matches(wanted, tails, n=1)
            remedy = f"did you mean {close[0]}?" if close else "name a .c file that is built in"
            raise DebugInfoError(f"the kernel has no source file {file}: {remedy}")
        if len(paths := {source.path: source.name for source in found}) > 1:
            names = sorted(paths.values() if len(set(paths.values())) == len(paths) else paths)
            more = f" and {n} more" if (n := len(names) - _MAX_CANDIDATES) > 0 else ""
            listed = ", ".join(names[:_MAX_CANDIDATES])
            raise DebugInfoError(f"{file} is ambiguous: give one of {listed}{more}")
        return found


class _Index:
    """Finds units by name and by address, without parsing them."""

    def __init__(self, dwarf: DWARFInfo, locations: Locations) -> None:
        self._dwarf, self.locations = dwarf, locations
        self._units: dict[int, _Unit] = {}

    def close(self) -> None:
        """The sections are large, and cycles of references would keep them in memory."""
        for section in vars(self._dwarf).values():
            if isinstance(section, DebugSectionDescriptor):
                section.stream.close()

    def unit(self, unit: CompileUnit) -> "_Unit":
        return self._units.setdefault(unit.cu_offset, _Unit(unit))

    def unit_at(self, pc: int) -> "_Unit | None":
        offset = next((offset for span, offset in self._ranges if pc in span), None)
        return None if offset is None else self.unit(self._dwarf.get_CU_at(offset))

    @cached_property
    def _ranges(self) -> list[tuple[range, int]]:
        table = self._dwarf.get_aranges()
        return [
            (range(entry.begin_addr, entry.begin_addr + entry.length), entry.info_offset)
            for entry in (table.entries if table else [])
        ]

    @cached_property
    def sources(self) -> list[_Source]:
        assert self._dwarf.debug_abbrev_sec
        self._dwarf.debug_abbrev_sec.stream.seek(0)
        abbreviations = _END_OF_ABBREVIATION + self._dwarf.debug_abbrev_sec.stream.read()
        sources = []
        for unit in self._dwarf.iter_CUs():
            strings = self._root_strings(unit, abbreviations)
            if name := strings.get("DW_AT_name"):
                path = _join(strings.get("DW_AT_comp_dir", b""), name)
                sources.append(_Source(_join(name), path, unit))
        return sources

    def _root_strings(self, unit: CompileUnit, abbreviations: bytes) -> dict[str, bytes]:
        """`get_top_DIE` would parse all the unit's abbreviations: a minute for a whole kernel."""
        dwarf, structs = self._dwarf, unit.structs
        assert dwarf.debug_info_sec
        assert dwarf.debug_abbrev_sec
        stream = dwarf.debug_info_sec.stream
        stream.seek(unit.cu_die_offset)
        code = stream.read(1)
        while code[-1] & 0x80:  # LEB128
            code += bytes([stream.read(1)[0]])
        pattern = _END_OF_ABBREVIATION + code + _TAG_COMPILE_UNIT
        if (at := abbreviations.find(pattern, unit["debug_abbrev_offset"])) < 0:
            return {}
        layout = struct_parse(
            structs.Dwarf_abbrev_declaration, dwarf.debug_abbrev_sec.stream, at + len(code)
        )
        tables = {
            "DW_FORM_strp": dwarf.get_string_from_table,
            "DW_FORM_line_strp": dwarf.get_string_from_linetable,
        }
        strings = {}
        for field in layout["attr_spec"]:
            if form := structs.Dwarf_dw_form[field.form]:
                value = struct_parse(form, stream)
                if field.name in ("DW_AT_name", "DW_AT_comp_dir"):
                    text = tables[field.form](value) if field.form in tables else value
                    strings[field.name] = text or b""
        return strings


class _Unit:
    """The lines and scopes of one compilation unit, by linked addresses."""

    def __init__(self, unit: CompileUnit) -> None:
        self._unit = unit
        self._code: dict[int, list[range]] = {}

    def addresses(self, line: int) -> list[int]:
        first: dict[int, int] = {}
        for pc in sorted(self.statements.get(line, ())):
            if scopes := self.scopes(pc, line):  # The linker leaves the lines of discarded code.
                owner = next(die for die in scopes if _is_function(die) and not _is_part(die))
                first.setdefault(owner.offset, self._past_prologue(owner, pc))
        return list(first.values())

    def scopes(self, pc: int, line: int | None) -> list[DIE]:
        """From the innermost block out to the function, less those of what the line calls."""
        scopes: list[DIE] = []
        candidates = self._functions
        while found := next((die for die in candidates if self._covers(die, pc)), None):
            scopes.insert(0, found)
            candidates = list(_inner_scopes(found))
        if line is None or not scopes:
            return scopes
        start = scopes.index(self._owner(scopes, line))
        while start and not _is_function(scopes[start - 1]):
            start -= 1
        return scopes[start:]

    @cached_property
    def variables(self) -> dict[str, DIE]:
        found = [die for die in self._top_level if die.tag == "DW_TAG_variable"]
        found.sort(key=lambda die: "DW_AT_declaration" not in die.attributes)  # Definitions win.
        return {name_of(die): die for die in found}

    @cached_property
    def statements(self) -> dict[int, set[int]]:
        """The addresses of each line of the unit's own file."""
        program = self._unit.dwarfinfo.line_program_for_CU(self._unit)
        lines: dict[int, set[int]] = {}
        for entry in program.get_entries() if program else []:
            row = entry.state
            if row and row.is_stmt and not row.end_sequence and row.file in self._own_files:
                lines.setdefault(row.line, set()).add(row.address)
        return lines

    @cached_property
    def _own_files(self) -> set[int]:
        """The numbers that the line table has for the unit's file. DWARF 5 counts from 0."""
        program, root = self._unit.dwarfinfo.line_program_for_CU(self._unit), self._root
        assert program
        home, first = inherited(root, "DW_AT_comp_dir") or b"", int(program["version"] < 5)
        folders = [b"", *program["include_directory"][1 - first :]]
        own = _join(home, inherited(root, "DW_AT_name"))
        return {
            number
            for number, file in enumerate(program["file_entry"], first)
            if _join(home, folders[file.dir_index], file.name) == own
        }

    @property
    def _root(self) -> DIE:
        return self._unit.get_top_DIE()

    @cached_property
    def _top_level(self) -> list[DIE]:
        return list(_children(self._root))

    @cached_property
    def _functions(self) -> list[DIE]:
        return [die for die in self._top_level if die.tag == "DW_TAG_subprogram"]

    def _owner(self, scopes: list[DIE], line: int) -> DIE:
        """The function that a line is of. One that it calls, inlined, may start at its address."""
        functions = [die for die in scopes if _is_function(die)]
        above = [
            die
            for die in functions
            if inherited(die, "DW_AT_decl_file") in self._own_files
            and (inherited(die, "DW_AT_decl_line") or 0) <= line
        ]
        return max(above, key=lambda die: inherited(die, "DW_AT_decl_line"), default=functions[-1])

    def _past_prologue(self, function: DIE, pc: int) -> int:
        """Without optimisation, the locations hold only once the parameters have been stored."""
        producer = inherited(self._root, "DW_AT_producer") or b""
        optimised = not re.search(rb" -", producer) or re.search(rb" -O(?!0)", producer)
        if optimised or function.tag != "DW_TAG_subprogram":
            return pc
        if pc != inherited(function, "DW_AT_low_pc"):
            return pc
        later = (at for line in self.statements.values() for at in line if at > pc)
        return min((at for at in later if self._covers(function, at)), default=pc)

    def _covers(self, die: DIE, pc: int) -> bool:
        if die.offset not in self._code:
            self._code[die.offset] = _code_of(die)
        return any(pc in span for span in self._code[die.offset])


def _build_id(elf: ELFFile) -> str:
    for section in elf.iter_sections():
        for note in section.iter_notes() if isinstance(section, NoteSection) else ():
            # A kernel has Xen's notes too, whose numbers overlap.
            if (note["n_name"], note["n_type"]) == ("GNU", "NT_GNU_BUILD_ID"):
                return str(note["n_desc"])
    return ""


def _join(*parts: bytes) -> str:
    return posixpath.normpath(posixpath.join(*parts)).decode(errors="replace")


def _children(die: DIE) -> Iterator[DIE]:
    last = die.offset
    for child in die.iter_children():
        if child.offset <= last:
            raise ValueError("the siblings loop")
        last = child.offset
        yield child


def _code_of(die: DIE) -> list[range]:
    attributes = die.attributes
    if "DW_AT_ranges" in attributes and (lists := die.dwarfinfo.range_lists()):
        assert isinstance(die.cu, CompileUnit)
        entries = lists.get_range_list_at_offset(attributes["DW_AT_ranges"].value, die.cu)
        return [span for span, _ in spans(entries, die)]
    if "DW_AT_high_pc" not in attributes:
        return []
    low, high = attributes["DW_AT_low_pc"].value, attributes["DW_AT_high_pc"]
    return [range(low, high.value if high.form == "DW_FORM_addr" else low + high.value)]


def _is_function(scope: DIE) -> bool:
    return scope.tag != "DW_TAG_lexical_block"


def _is_part(function: DIE) -> bool:
    """GCC may split a function, then inline the part again: a call from its own first line."""
    parent = function.get_parent()
    while parent and not _is_function(parent):
        parent = parent.get_parent()
    return (
        function.tag == "DW_TAG_inlined_subroutine"
        and parent is not None
        and name_of(parent) == name_of(function)
        and inherited(function, "DW_AT_call_line") == inherited(function, "DW_AT_decl_line")
    )


def _inner_scopes(scope: DIE) -> Iterator[DIE]:
    for die in _children(scope):
        if die.tag in _INNER_SCOPES:
            has_code = "DW_AT_ranges" in die.attributes or "DW_AT_high_pc" in die.attributes
            yield from [die] if has_code else _inner_scopes(die)


def _variables(scope: DIE) -> list[DIE]:
    """A copy of a function leaves its statics, and what it has no trace of, to the original."""
    found = [die for die in _children(scope) if die.tag in _VARIABLES]
    if "DW_AT_abstract_origin" in scope.attributes:
        found += _variables(scope.get_DIE_from_attribute("DW_AT_abstract_origin"))
    return found


def _locals(scopes: list[DIE]) -> dict[str, DIE]:
    found: dict[str, DIE] = {}
    for scope in scopes:
        for die in _variables(scope):
            if (name := name_of(die)) and not inherited(die, "DW_AT_external"):
                found.setdefault(name, die)
    return found

"""The compile units of a vmlinux, and their scopes. Only those asked for are parsed."""

import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from elftools.common.utils import struct_parse
from elftools.dwarf.compileunit import CompileUnit
from elftools.dwarf.die import DIE
from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DWARFInfo

from underwatch.linux.dwarf_locations import (
    Locations,
    inherited,
    name_of,
    spans,
)

_VARIABLES = ("DW_TAG_formal_parameter", "DW_TAG_variable")
_INNER_SCOPES = ("DW_TAG_lexical_block", "DW_TAG_inlined_subroutine")
_TAG_COMPILE_UNIT = b"\x11"
_END_OF_ABBREVIATION = b"\0\0"


class Source(NamedTuple):
    name: str  # As the compiler was given it.
    path: str  # With the compiler's folder.
    unit: CompileUnit


class Index:
    """Finds units by name and by address, without parsing them."""

    def __init__(self, dwarf: DWARFInfo, locations: Locations) -> None:
        self._dwarf, self.locations = dwarf, locations
        self._units: dict[int, Unit] = {}

    def close(self) -> None:
        """The sections are large, and cycles of references would keep them in memory."""
        for section in vars(self._dwarf).values():
            if isinstance(section, DebugSectionDescriptor):
                section.stream.close()

    def unit(self, unit: CompileUnit) -> "Unit":
        return self._units.setdefault(unit.cu_offset, Unit(unit))

    def unit_at(self, pc: int) -> "Unit | None":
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
    def sources(self) -> list[Source]:
        assert self._dwarf.debug_abbrev_sec
        self._dwarf.debug_abbrev_sec.stream.seek(0)
        abbreviations = _END_OF_ABBREVIATION + self._dwarf.debug_abbrev_sec.stream.read()
        sources = []
        for unit in self._dwarf.iter_CUs():
            strings = self._root_strings(unit, abbreviations)
            if name := strings.get("DW_AT_name"):
                path = _join(strings.get("DW_AT_comp_dir", b""), name)
                sources.append(Source(_join(name), path, unit))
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


class Unit:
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


def variables(scope: DIE) -> list[DIE]:
    """A copy of a function leaves its statics, and what it has no trace of, to the original."""
    found = [die for die in _children(scope) if die.tag in _VARIABLES]
    if "DW_AT_abstract_origin" in scope.attributes:
        found += variables(scope.get_DIE_from_attribute("DW_AT_abstract_origin"))
    return found


def locals_of(scopes: list[DIE]) -> dict[str, DIE]:
    found: dict[str, DIE] = {}
    for scope in scopes:
        for die in variables(scope):
            if (name := name_of(die)) and not inherited(die, "DW_AT_external"):
                found.setdefault(name, die)
    return found

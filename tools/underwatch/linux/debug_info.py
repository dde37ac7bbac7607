"""Source lines and variables, from the DWARF of a vmlinux."""

import difflib
import os
import posixpath
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from elftools.common.exceptions import DWARFError, ELFError
from elftools.construct import ConstructError
from elftools.dwarf.die import DIE
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import NoteSection

from underwatch.errors import UnderwatchError
from underwatch.linux.dwarf_locations import (
    Locations,
    UnreadableError,
    inherited,
    name_of,
)
from underwatch.linux.dwarf_units import Index, Source, locals_of, variables
from underwatch.linux.symbols import KERNEL_MAP
from underwatch.paths import AnyPath

_REMEDY = "give the vmlinux from the kernel's debug package, linux-image-RELEASE-dbg"
_SECTIONS = (".debug_info", ".debug_abbrev", ".debug_line", ".debug_aranges")
_MAX_CANDIDATES = 8
_INSTALLED = Path("/usr/lib/debug/boot")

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


class DebugInfoError(UnderwatchError):
    """The file has no usable DWARF, or that has no answer."""


class DebugInfo:
    """Every address, in or out, is that of the running kernel: `slide` from where it was linked."""

    def __init__(self, path: AnyPath, slide: int = 0) -> None:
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
        self._open: Index | None = Index(dwarf, Locations(dwarf, self._slid))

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
            return list(locals_of(self._scopes(address, line)))

    def local(self, address: int, name: str, line: int | None = None) -> str | None:
        """An expression for a parameter or local, or None if there is no such name in scope."""
        with self._guard():
            scopes = self._scopes(address, line)
            variable = locals_of(scopes).get(name)
            return self._expression(variable, scopes[-1], address) if variable else None

    def variable(self, name: str, address: int) -> str | None:
        """An expression for a global or static that the unit at the address knows, or None."""
        with self._guard():
            if not (unit := self._index.unit_at(self._linked(address))):
                return None
            variable = unit.variables.get(name)
            for scope in [] if variable else self._scopes(address):  # `extern` within a function
                for die in variables(scope):
                    if name_of(die) == name and inherited(die, "DW_AT_external"):
                        variable = die
            return self._expression(variable, None, address) if variable else None

    @property
    def _index(self) -> Index:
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

    def _sources(self, file: str) -> list[Source]:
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


def _build_id(elf: ELFFile) -> str:
    for section in elf.iter_sections():
        for note in section.iter_notes() if isinstance(section, NoteSection) else ():
            # A kernel has Xen's notes too, whose numbers overlap.
            if (note["n_name"], note["n_type"]) == ("GNU", "NT_GNU_BUILD_ID"):
                return str(note["n_desc"])
    return ""

"""Where a probe is, and the names that it knows there."""

import keyword
import re
from dataclasses import dataclass, field

from underwatch.linux.btf import Btf
from underwatch.orders.table import enumeration
from underwatch.probes.c_types import CTypes
from underwatch.probes.catalogue import Catalogue, Function
from underwatch.probes.errors import ProbeError
from underwatch.text import suggest

ARGUMENT_REGISTERS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
FAULTS = {
    "divide_error": 0,
    "bound_range": 5,
    "invalid_opcode": 6,
    "no_math_unit": 7,
    "invalid_task": 10,
    "segment_not_present": 11,
    "stack_fault": 12,
    "general_protection": 13,
    "page_fault": 14,
    "math_error": 16,
    "simd_error": 19,
    "control_protection": 21,
}
_WORD = 8
_NAME = r"[A-Za-z_][\w.]*"
_FORMS = "FUNCTION, FUNCTION:return, FUNCTION+OFFSET, 0xADDRESS, FILE.c:LINE, exception:NAME, disk"

_EXCEPTION = {"error_code": "detail(1)", "address": "hex(detail(2))", "rip": "hex(regs.rip)"}
_DISK = {
    "device": "detail(0)",
    "op": 'choice(detail(1), "read", "write", "flush", "other")',
    "sector": "detail(2)",
    "sectors": "detail(3)",
}
_CHANGE = {name: f"hex(detail({at}))" for at, name in enumerate(("rip", "address", "old", "new"))}


@dataclass
class Site:
    source: str
    address: int
    """Or the fault's vector, or the kind of change."""
    types: Btf
    shown: dict[str, str] = field(default_factory=dict)
    """The names that `*` stands for, each with its expression."""
    others: dict[str, str] = field(default_factory=dict)
    is_entry: bool = False
    line: int | None = None

    @property
    def is_code(self) -> bool:
        return self.source in ("instruction", "returning")


def find_sites(catalogue: Catalogue, place: str | int) -> list[Site]:
    """A line may have several."""
    types, place = catalogue.kernel.types, hex(place) if isinstance(place, int) else place.strip()
    left, _, right = place.partition(":")
    if place == "disk":
        return [Site("disk", 0, types, _DISK)]
    if left == "exception":
        return [Site("exception", FAULTS[_one_of(right, list(FAULTS))], types, _EXCEPTION)]
    if left == "integrity":
        changes = enumeration("change")
        return [Site("integrity", changes.index(_one_of(right, changes)), types, _CHANGE)]
    if re.fullmatch(r"0x[0-9a-fA-F]{1,16}", place):
        return [Site("instruction", int(place, 16), types)]
    if found := re.fullmatch(rf"({_NAME})\+(0x[0-9a-fA-F]+|0|[1-9][0-9]*)", place):
        function = catalogue.function(found[1])
        return [Site("instruction", function.address + int(found[2], 0), function.types)]
    if left.endswith((".c", ".h")) and right.isdecimal():
        return _line_sites(catalogue, left, int(right))
    if re.fullmatch(rf"{_NAME}(:return)?", place):
        return [_function_site(catalogue, catalogue.function(left), returning=bool(right))]
    raise ProbeError(f"`{place}` is no place: give one of {_FORMS}")


def _one_of(name: str, known: list[str]) -> str:
    if name not in known:
        remedy = suggest(name, known, f"choose from {', '.join(known)}")
        raise ProbeError(f"`{name}` cannot be probed: {remedy}")
    return name


def _line_sites(catalogue: Catalogue, file: str, line: int) -> list[Site]:
    if not (debug_info := catalogue.debug_info):
        raise ProbeError(
            f"{file}:{line} needs the kernel's DWARF: install linux-image-"
            f"{catalogue.kernel.release}-dbg, or give its vmlinux with --debug-info"
        )
    types = catalogue.kernel.types
    return [Site("instruction", at, types, line=line) for at in debug_info.addresses(file, line)]


def _function_site(catalogue: Catalogue, function: Function, returning: bool) -> Site:
    """By the System V ABI. After the return, only what came in registers is still known."""
    entry, types = catalogue.kernel.entry_of(function.address), CTypes(function.types)
    raw = [
        f"detail({at})" if returning else f"regs.{name}"
        for at, name in enumerate(ARGUMENT_REGISTERS)
    ]
    site = Site("returning" if returning else "instruction", entry, function.types)
    site.is_entry = not returning
    site.others = {f"arg{at}": text for at, text in enumerate(raw)}
    on_stack = _WORD
    for name, type, _, _ in function.prototype.members if function.prototype else ():
        words = -(-types.size(types.of(type)) // _WORD)
        name += "_" if keyword.iskeyword(name) else ""
        if words <= min(2, len(raw)):
            text, raw = f"cast({type}, {raw[0]})" if words == 1 else "", raw[words:]
        else:
            text = "" if returning else f"at({type}, regs.rsp + {on_stack})"
            on_stack += words * _WORD
        if name and text:
            (site.others if types.of(type).is_compound else site.shown)[name] = text
    if returning and not function.prototype:
        site.shown["retval"] = "hex(regs.rax)"
    elif returning and function.prototype and function.prototype.target:
        site.shown["retval"] = f"cast({function.prototype.target}, regs.rax)"
    return site

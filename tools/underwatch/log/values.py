"""What a program of the hypervisor's put out, and how an event spells it."""

import functools
import ipaddress
from collections.abc import Callable
from typing import Any

from underwatch.log.event import COMMON_FIELDS, escaped_text
from underwatch.log.wire import Cursor, MalformedError
from underwatch.units import WORD

RESERVED_FIELDS = (*COMMON_FIELDS, "severity", "origin", "probe", "kind", "detail", "truncated")
_MISSING, _NUMBER, _BYTES, _TRUNCATED = range(4)
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"

Value = int | bytes | None
"""None is a value that is missing."""


class Truncated(bytes):
    """A part of a value that did not fit."""


def read_round(cursor: Cursor) -> list[Value]:
    def value() -> Value:
        kind = cursor.number()
        if kind == _MISSING:
            return None
        if kind == _NUMBER:
            return cursor.number()
        if kind in (_BYTES, _TRUNCATED):
            return cursor.sized() if kind == _BYTES else Truncated(cursor.sized())
        raise MalformedError

    return [value() for _ in range(cursor.number())]


def signed(number: int) -> int:
    return number - WORD if number >= WORD // 2 else number


@functools.cache
def _disassembler() -> Any:
    import capstone

    return capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)


def _instruction(code: bytes) -> str:
    for _, _, mnemonic, operands in _disassembler().disasm_lite(bytes(code), 0, 1):
        return f"{mnemonic} {operands}".strip()
    return f"(bad) {code.hex(' ')}"


def _internet_address(data: bytes) -> str:
    data = bytes(data).removeprefix(_IPV4_IN_IPV6)
    return str(ipaddress.ip_address(data)) if len(data) in (4, 16) else data.hex()


_OF_NUMBERS: dict[str, Callable[[int], object]] = {"d": signed, "x": hex, "f": bool}
_OF_BYTES: dict[str, Callable[[bytes], object]] = {
    "s": escaped_text,
    "p": lambda path: escaped_text(path) or "/",
    "i": _internet_address,
    "c": _instruction,
}


def spell(value: Value, format: str) -> object:
    """docs/log-format.md lists the formats."""
    if isinstance(value, bytes):
        return _OF_BYTES.get(format, bytes.hex)(value)
    if value is not None and "|" in format:
        names = format.split("|")
        return names[value] if value < len(names) and names[value] else str(value)
    return None if value is None else _OF_NUMBERS.get(format, int)(value)


def read_fields(data: bytes) -> dict[str, object]:
    """From a field of the kind `values`."""
    if not data:
        return {}
    cursor = Cursor(data)
    layout, values = escaped_text(cursor.sized()).split(","), read_round(cursor)
    fields: dict[str, object] = {}
    for item, value in zip(layout, values, strict=False):
        name, _, format = item.partition(":")
        if name not in RESERVED_FIELDS:
            fields[name] = spell(value, format)
        if isinstance(value, Truncated):
            fields["truncated"] = True
    return fields

"""CSV in which no guest text is a formula, a second row or an escape sequence."""

import json
import re
from collections.abc import Iterable
from tempfile import TemporaryFile
from typing import BinaryIO

from underwatch.log.event import COMMON_FIELDS, Event

_FORMULA_START = "=+\\-@\uff1d\uff0b\uff0d\uff20"  # Some programs take the full-width signs too.
_NEEDS_APOSTROPHE = re.compile(f"\\s*[{_FORMULA_START}']")
# Where the comma is the decimal sign, a semicolon starts a cell, whatever the quotes say.
_BEFORE_FORMULA = re.compile(f';(?=[\\s"\\\\]*[{_FORMULA_START}])')
_LINE_END = b"\r\n"


def _escaped(char: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in char.encode(errors="surrogatepass"))


def cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, str):
        if not value.isprintable():
            value = "".join(char if char.isprintable() else _escaped(char) for char in value)
        text = _BEFORE_FORMULA.sub(r"\\x3b", value) if ";" in value else value
        text = f"'{text}" if _NEEDS_APOSTROPHE.match(text) else text
    else:
        text = _BEFORE_FORMULA.sub(r"\\u003b", json.dumps(value, default=str))
    return '"' + text.replace('"', '""') + '"'


def line(values: Iterable[object]) -> bytes:
    return ",".join(map(cell, values)).encode() + _LINE_END


def write(events: Iterable[Event], file: BinaryIO) -> int:
    """The columns are known only at the end, so the rows wait in a temporary file."""
    columns = {name: index for index, name in enumerate(COMMON_FIELDS)}
    widths: dict[int, int] = {}  # From these rows on.
    count = 0
    with TemporaryFile() as rows:
        for count, event in enumerate(events, 1):
            if not event.keys() <= columns.keys():
                for name in event:
                    columns.setdefault(name, len(columns))
                widths[count] = len(columns)
            cells = [""] * len(columns)
            for name, value in event.items():
                cells[columns[name]] = cell(value)
            rows.write(",".join(cells).encode() + b"\n")
        rows.seek(0)
        file.write(line(columns))
        width = len(COMMON_FIELDS)
        for number, row in enumerate(rows, 1):
            width = widths.get(number, width)
            file.write(row[:-1] + b"," * (len(columns) - width) + _LINE_END)
    return count

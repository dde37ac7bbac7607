"""The event types, from the table that eventlog/generate.py makes, and their fields as JSON."""

import functools
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from underwatch.log.event import MICROSECONDS, Event, escaped_text
from underwatch.log.values import read_fields
from underwatch.log.wire import Cursor
from underwatch.paths import data_file
from underwatch.units import PAGE_SIZE

HOST_TYPES = ("hidden.detected", "hidden.identified")  # The host adds these to a log.


def _text(cursor: Cursor) -> str:
    return escaped_text(cursor.sized())


def _address(cursor: Cursor) -> str:
    return hex(cursor.number())


def _backtrace(cursor: Cursor) -> list[dict[str, str | None]]:
    offsets = [_address(cursor) for _ in range(cursor.number())]
    return [{"offset": offset, "function": None, "source": None} for offset in offsets]


def _strings(cursor: Cursor) -> list[str]:
    """Each ends with a zero byte, unless it is the last and was cut."""
    data = cursor.sized()
    return [escaped_text(item) for item in data.removesuffix(b"\0").split(b"\0")] if data else []


READERS: dict[str, Callable[[Cursor], Any]] = {
    "number": Cursor.number,
    "address": _address,
    "page": lambda cursor: hex(cursor.number() * PAGE_SIZE),
    "duration": lambda cursor: cursor.number() / MICROSECONDS,
    "flag": lambda cursor: cursor.number() != 0,
    "text": _text,
    "words": lambda cursor: [word for word in _text(cursor).split(",") if word],
    "strings": _strings,
    "bytes": lambda cursor: cursor.sized().hex(),
    "values": lambda cursor: read_fields(cursor.sized()),
    "counts": lambda cursor: {_text(cursor): cursor.number() for _ in range(cursor.number())},
    "registers": lambda cursor: {_text(cursor): _address(cursor) for _ in range(cursor.number())},
    "backtrace": _backtrace,
}


def _reader(field: dict[str, Any]) -> Callable[[Cursor], Any]:
    if names := field["names"]:
        return lambda cursor: names[at] if (at := cursor.number()) < len(names) else "unknown"
    if field["kind"] != "rows":
        return READERS[field["kind"]]
    columns = [(column["name"], _reader(column)) for column in field["columns"]]

    def read_rows(cursor: Cursor) -> list[dict[str, Any]]:
        rows, table = [], Cursor(cursor.sized())
        while not table.at_end():
            rows.append({name: read(table) for name, read in columns})
        return rows

    return read_rows


class EventType:
    def __init__(self, entry: dict[str, Any]) -> None:
        self.name: str = entry["name"]
        self.fields: list[dict[str, Any]] = entry["fields"]
        self.is_alert = entry["severity"] is not None
        self._severity = entry["severity"]
        self._severity_if = entry["severity_if"]
        self._fields = [
            (field["name"], _reader(field), field["optional"], field["kind"])
            for field in entry["fields"]
        ]

    def read_fields(self, cursor: Cursor, event: Event) -> None:
        """An older writer may have sent fewer fields, and a newer one more."""
        for name, read, optional, kind in self._fields:
            if cursor.at_end():
                break
            value = read(cursor)
            if kind == "values":
                event.update(value)
            elif not optional or (int(value, 16) if kind in ("address", "page") else value):
                event[name] = value
        if self._severity and (not self._severity_if or event.get(self._severity_if)):
            event["severity"] = self._severity


class Schema(NamedTuple):
    version: int
    types: dict[int, EventType]


@functools.cache
def schema() -> Schema:
    table = json.loads(data_file("event-types.json").read_bytes())
    return Schema(table["version"], {entry["id"]: EventType(entry) for entry in table["events"]})

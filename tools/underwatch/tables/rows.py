"""Makes a table of events that Python decoded."""

import json
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from underwatch.log.event import Event
from underwatch.log.values import signed
from underwatch.tables import columns
from underwatch.tables.columns import COMMON, OF_ANY_TYPE, OTHER_FIELDS, own_columns
from underwatch.units import WORD

POSITION = ":position"  # No field can have this name.

_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def _text(value: object) -> str | None:
    if not isinstance(value, str):
        return None
    return value if value.isascii() else value.encode(errors="backslashreplace").decode()


def _texts(value: object) -> list[str | None] | None:
    texts: list[str | None] = list(map(_text, value)) if isinstance(value, list) else [None]
    return None if None in texts else texts


def _number(value: object) -> int | None:
    return signed(value % WORD) if type(value) is int else None


# Each gives None for a value of another type, as a probe or a later recorder may have.
_CELLS: dict[pa.DataType, Callable[[Any], object]] = {
    columns.NUMBER: _number,
    columns.REAL: lambda value: value if isinstance(value, float) else None,
    columns.FLAG: lambda value: value if isinstance(value, bool) else None,
    columns.TEXT: _text,
    columns.TEXTS: _texts,
}


def table_of(event_type: str, events: list[Event]) -> pa.Table:
    """The events, all of this type and each with its `POSITION`, are used up."""
    arrays = {}
    for field in COMMON:
        key = POSITION if field.name == "position" else field.name
        values = [event.pop(key) for event in events]
        if field.type == columns.LABEL:
            arrays[field.name] = pa.array(map(_text, values), columns.TEXT).dictionary_encode()
        elif field.type == columns.NUMBER:
            arrays[field.name] = pa.array(map(_number, values), field.type)
        else:
            arrays[field.name] = pa.array(values).cast(field.type)
    for column in OF_ANY_TYPE + own_columns().get(event_type, []):
        cell, cells = _json if column.is_json else _CELLS[column.type], []
        for event in events:
            cells.append(cell(event[column.field]) if column.field in event else None)
            if cells[-1] is not None:
                del event[column.field]
        arrays[column.name] = pa.array(cells, column.type)
    arrays[OTHER_FIELDS] = pa.array(
        [_json(rest) if rest else None for rest in events], columns.TEXT
    )
    return pa.table(arrays)

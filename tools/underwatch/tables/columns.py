"""The columns of each type of event."""

import functools
from typing import NamedTuple

import pyarrow as pa

from underwatch.log.schema import schema

NUMBER, REAL, FLAG, TEXT = pa.int64(), pa.float64(), pa.bool_(), pa.string()
TEXTS = pa.list_(TEXT)
LABEL = pa.dictionary(pa.int32(), TEXT)
WALL = pa.timestamp("us", "UTC")

COMMON = pa.schema(
    {"machine": LABEL, "boot": LABEL, "seq": NUMBER, "time": REAL, "wall": WALL}
    | {"cpu": NUMBER, "type": LABEL, "position": NUMBER}
)
OTHER_FIELDS = "fields"  # A JSON object of those that have no column.

_TYPES = {"number": NUMBER, "duration": REAL, "flag": FLAG, "words": TEXTS, "strings": TEXTS}
_AS_JSON = ("counts", "registers", "backtrace", "rows")
_RENAMED = {("stats", "exits"): "exits_by_reason"}  # Other events have a number of that name.
_TEST = {"p_value": "duration", "samples": "number"}
_HOST_FIELDS = {
    "hidden.detected": {"count": "number", **_TEST},
    "hidden.identified": {"space": "number", "method": "text", "missing_from": "words"}
    | {"pid": "number", "ppid": "number", "uid": "number", "name": "text", "exe": "text"}
    | {"source": "text", "slope": "duration", "cpu_time": "duration", **_TEST},
}


class Column(NamedTuple):
    name: str
    field: str
    type: pa.DataType
    is_json: bool = False


OF_ANY_TYPE = [Column("severity", "severity", TEXT), Column("origin", "origin", TEXT)]


@functools.cache
def own_columns() -> dict[str, list[Column]]:
    kinds = {
        event_type.name: {field["name"]: field["kind"] for field in event_type.fields}
        for event_type in schema().types.values()
    }
    return {
        event_type: [
            Column(
                _RENAMED.get((event_type, name), name),
                name,
                _TYPES.get(kind, TEXT),
                kind in _AS_JSON,
            )
            for name, kind in fields.items()
            if kind != "values" and name not in COMMON.names
        ]
        for event_type, fields in (kinds | _HOST_FIELDS).items()
    }


@functools.cache
def whole_schema() -> pa.Schema:
    """All types in one table. A name has the same type in each."""
    parts = [
        pa.schema({column.name: column.type for column in columns})
        for columns in (OF_ANY_TYPE, *own_columns().values())
    ]
    return pa.unify_schemas([COMMON, *parts, pa.schema({OTHER_FIELDS: TEXT})])

"""The structures of tools/columns/columns.h, and the memory behind them."""

import ctypes
import functools
import mmap
from ctypes import c_char_p, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np
import pyarrow as pa

from underwatch.log.event import MICROSECONDS
from underwatch.log.schema import EventType
from underwatch.paths import data_file
from underwatch.tables import columns

MAX_TYPES, _MAX_FIELDS = 64, 16
MAX_ROWS = 300_000
MAX_BYTES = 24 << 20
MAX_STRINGS = 4 << 20
_KINDS = dict.fromkeys(("number", "duration", "flag", "choice"), 0) | {
    name: number
    for number, name in enumerate(("address", "page", "text", "strings", "counts", "values"), 1)
}
_POSITION, _BOOT, _SEQ, _TIME, _WALL, _CPU, _FIELDS_SENT, _COMMON_COLUMNS = range(8)


class _Field(ctypes.Structure):
    _fields_ = (
        ("kind", c_int64),
        *((name, c_void_p) for name in ("bytes", "string_offsets", "list_offsets")),
    )


class _Table(ctypes.Structure):
    _fields_ = (
        ("width", c_int64),
        ("rows", c_int64),
        ("numbers", c_void_p),
        ("fields", _Field * _MAX_FIELDS),
    )


class Scan(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("max_rows", "max_bytes", "max_strings")),
        ("reserved_names", c_char_p),
        ("long_gap", c_uint64),
        ("identity", c_char_p),
        *((name, c_uint64) for name in ("identity_size", "tag", "boot", "boot_clock")),
        *((name, c_uint64) for name in ("is_recording", "seq", "time", "missing", "clock")),
        ("position", c_uint64),
        ("tables", _Table * MAX_TYPES),
    )


@functools.cache
def scan_frames() -> Any:
    """None on a host for which the library was not built."""
    try:
        function = ctypes.CDLL(str(data_file("columns.so"))).scan_frames
    except OSError:
        return None
    function.argtypes = (ctypes.POINTER(Scan), c_char_p, c_size_t, c_size_t)
    function.restype = c_size_t
    return function


def is_native(event_type: EventType) -> bool:
    fields = event_type.fields
    return (
        not event_type.is_alert
        and len(fields) <= _MAX_FIELDS
        and all(field["kind"] in _KINDS for field in fields)
        and not any(
            field["optional"] and _KINDS[field["kind"]] and field["kind"] != "text"
            for field in fields
        )
    )


def _zeros(size: int) -> pa.Buffer:
    """They take up memory only once they are written."""
    return pa.py_buffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE))


class Store:
    """Fresh memory for the rows of one type, which the table that is made of them takes over."""

    def __init__(self, event_type: EventType, table: _Table) -> None:
        self._type, self._table = event_type, table
        table.width, table.rows = len(event_type.fields), 0
        self._numbers = _zeros(8 * MAX_ROWS * (_COMMON_COLUMNS + table.width))
        table.numbers = self._numbers.address
        self._texts = {}
        for index, (field, slot) in enumerate(zip(event_type.fields, table.fields, strict=False)):
            slot.kind = _KINDS[field["kind"]]
            if slot.kind:
                strings = MAX_STRINGS if field["kind"] == "strings" else MAX_ROWS + 1
                buffers = list(map(_zeros, (MAX_BYTES, 4 * strings, 4 * (MAX_ROWS + 1))))
                slot.bytes, slot.string_offsets, slot.list_offsets = (b.address for b in buffers)
                self._texts[index] = buffers

    @property
    def rows(self) -> int:
        return int(self._table.rows)

    def to_table(self, machines: pa.Array, boots: pa.Array) -> pa.Table:
        numbers = np.frombuffer(self._numbers, np.int64).reshape(-1, MAX_ROWS)[:, : self.rows]
        arrays = {
            "machine": machines.take(numbers[_BOOT]),
            "boot": boots.take(numbers[_BOOT]),
            "seq": numbers[_SEQ],
            "time": numbers[_TIME] / MICROSECONDS,
            "wall": pa.array(numbers[_WALL], columns.WALL),
            "cpu": numbers[_CPU],
            "type": pa.DictionaryArray.from_arrays(
                np.zeros(self.rows, np.int32), [self._type.name]
            ),
            "position": numbers[_POSITION],
        }
        names = {column.field: column.name for column in columns.own_columns()[self._type.name]}
        for index, field in enumerate(self._type.fields):
            present = numbers[_FIELDS_SENT] > index
            if index in self._texts:
                array = self._text_array(field, present, *self._texts[index])
            else:
                array = _number_array(field, present, numbers[_COMMON_COLUMNS + index])
            arrays[names.get(field["name"], columns.OTHER_FIELDS)] = array
        return pa.table(arrays)

    def _text_array(self, field: dict[str, Any], present: Any, *buffers: pa.Buffer) -> pa.Array:
        text, strings, lists = buffers
        if field["optional"]:
            present = present & (np.diff(np.frombuffer(strings, np.int32, self.rows + 1)) != 0)
        validity = None if present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))
        if field["kind"] != "strings":
            return pa.Array.from_buffers(columns.TEXT, self.rows, [validity, strings, text])
        count = int(np.frombuffer(lists, np.int32)[self.rows])
        items = pa.Array.from_buffers(columns.TEXT, count, [None, strings, text])
        return pa.Array.from_buffers(columns.TEXTS, self.rows, [validity, lists], children=[items])


def _number_array(field: dict[str, Any], present: Any, values: Any) -> pa.Array:
    if field["optional"] and field["kind"] != "choice":
        present = present & (values != 0)
    mask = None if present.all() else ~present
    match field["kind"]:
        case "duration":
            return pa.array(values.view(np.uint64) / MICROSECONDS, mask=mask)
        case "flag":
            return pa.array(values != 0, mask=mask)
        case "choice":
            known = np.minimum(values.view(np.uint64), len(field["names"]))
            return pa.array([*field["names"], "unknown"]).take(pa.array(known, mask=mask))
    return pa.array(values, mask=mask)

"""The few messages of Perfetto's trace format that we send. The numbers are its fields'."""

import functools
import json
import struct
from collections.abc import Mapping
from enum import IntEnum
from typing import BinaryIO

from underwatch.log.wire import number
from underwatch.units import WORD

_VARINT, _FIXED64, _SIZED = 0, 1, 2
_SEQUENCE = 1
_SCALARS = (int, float, str)


class Phase(IntEnum):
    BEGIN = 1
    END = 2
    INSTANT = 3
    COUNTER = 4


_short_number = functools.lru_cache(maxsize=4096)(number)


def _integer(field: int, value: int) -> bytes:
    return _short_number(field << 3 | _VARINT) + number(value % WORD)


def _real(field: int, value: float) -> bytes:
    return _short_number(field << 3 | _FIXED64) + struct.pack("<d", value)


def _sized(field: int, value: bytes | str) -> bytes:
    data = value.encode(errors="backslashreplace") if isinstance(value, str) else value
    return _short_number(field << 3 | _SIZED) + _short_number(len(data)) + data


@functools.lru_cache(maxsize=4096, typed=True)  # Most values repeat.
def _debug_annotation(name: str, value: bool | int | float | str) -> bytes:
    if isinstance(value, bool):
        encoded = _integer(2, value)
    elif isinstance(value, int):
        encoded = _integer(3 if value >= 0 else 4, value)
    else:
        encoded = _real(5, value) if isinstance(value, float) else _sized(6, value)
    return _sized(4, _sized(10, name) + encoded)


@functools.lru_cache(maxsize=4096)
def _heading(track: int, phase: Phase, name: str = "", category: str = "") -> bytes:
    texts = (_sized(field, text) for field, text in ((22, category), (23, name)) if text)
    return _integer(9, phase) + _integer(11, track) + b"".join(texts)


class Trace:
    """Packets may come in any order of time, which is in nanoseconds."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._tracks = 0

    def group(self, name: str) -> int:
        """To Perfetto it is a process, whose tracks fold away together."""
        return self._track_descriptor(_sized(3, _integer(1, self._tracks + 1) + _sized(6, name)))

    def track(self, group: int, name: str, *, is_counter: bool = False) -> int:
        counter = _sized(8, b"") if is_counter else b""
        return self._track_descriptor(_sized(2, name) + _integer(5, group) + counter)

    def event(
        self,
        track: int,
        time: int,
        phase: Phase,
        name: str = "",
        category: str = "",
        arguments: Mapping[str, object] | None = None,
    ) -> None:
        parts = [
            _debug_annotation(key, value if isinstance(value, _SCALARS) else json.dumps(value))
            for key, value in (arguments or {}).items()
        ]
        self._track_event(time, _heading(track, phase, name, category) + b"".join(parts))

    def count(self, track: int, time: int, value: float) -> None:
        self._track_event(time, _heading(track, Phase.COUNTER) + _real(44, value))

    def _track_descriptor(self, fields: bytes) -> int:
        self._tracks += 1
        self._packet(_sized(60, _integer(1, self._tracks) + fields))
        return self._tracks

    def _track_event(self, time: int, fields: bytes) -> None:
        self._packet(_integer(8, max(time, 0)) + _sized(11, fields))

    def _packet(self, fields: bytes) -> None:
        self._file.write(_sized(1, _integer(10, _SEQUENCE) + fields))

"""The orders of eventlog/orders.toml, and their fields as bytes."""

import functools
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from underwatch.log.schema import READERS
from underwatch.log.wire import Cursor, number
from underwatch.orders.errors import OrderError
from underwatch.paths import data_file

Fields = dict[str, Any]

_READERS: dict[str, Callable[[Cursor], Any]] = {
    **READERS,
    "bytes": Cursor.sized,
    "numbers": lambda cursor: [cursor.number() for _ in range(cursor.number())],
}


@functools.cache
def _table() -> dict[str, Any]:
    return tomllib.loads(data_file("orders.toml").read_text())


def enumeration(name: str) -> list[str]:
    """The names of an enumeration, in the order of their numbers."""
    return list(_table()["enumerations"][name])


def enumerator(name: str, position: int) -> str:
    """One that only a newer hypervisor knows is named by its number."""
    names = _table()["enumerations"][name]
    return str(names[position] if position < len(names) else position)


class Field(NamedTuple):
    name: str
    kind: str
    max: int = 0
    optional: bool = False

    def read(self, cursor: Cursor) -> Any:
        reader = _READERS.get(self.kind)
        return reader(cursor) if reader else enumerator(self.kind, cursor.number())

    def encode(self, value: object) -> bytes:
        if self.kind in ("number", "flag"):
            if isinstance(value, int) and 0 <= value < 1 << 64:
                return number(value)
            wanted = "a number from 0 to 2**64 - 1"
        elif self.kind in ("text", "bytes"):
            data = value.encode(errors="replace") if isinstance(value, str) else value
            if isinstance(data, bytes | bytearray) and len(data) <= self.max:
                return number(len(data)) + data
            wanted = f"at most {self.max} bytes"
        else:
            names = enumeration(self.kind)
            if isinstance(value, str) and value in names:
                return number(names.index(value))
            wanted = f"one of {', '.join(names)}"
        raise OrderError(f"`{self.name}` is {value!r:.40}: give {wanted}", "bad_value")


@dataclass(frozen=True)
class OrderType:
    name: str
    id: int
    service: str
    takes: list[Field]
    gives: list[Field]
    parts: list[Field]

    def encode(self, fields: Mapping[str, object]) -> bytes:
        """The order's type and fields."""
        sent = [field for field in self.takes if field.name in fields or not field.optional]
        names = [field.name for field in sent]
        if set(names) != set(fields):
            wanted = ", ".join(names) or "no fields"
            raise OrderError(f"`{self.name}` takes {wanted}: give just that", "bad_value")
        return number(self.id) + b"".join(field.encode(fields[field.name]) for field in sent)


def decode(fields: list[Field], data: bytes) -> Fields:
    """A newer hypervisor may send more, which is skipped, and an older one less."""
    cursor = Cursor(data)
    return {f.name: f.read(cursor) for f in fields if not (f.optional and cursor.at_end())}


@functools.cache
def order_type(name: str) -> OrderType:
    entry = _table()["orders"].get(name)
    if entry is None:
        raise OrderError(f"there is no order {name!r}: see docs/orders.md", "unknown_order")
    takes, gives, parts = (
        [
            Field(f["name"], f["kind"], f.get("max", 0), f.get("optional", False))
            for f in entry.get(key, ())
        ]
        for key in ("takes", "gives", "parts")
    )
    return OrderType(name, entry["id"], entry.get("service", ""), takes, gives, parts)

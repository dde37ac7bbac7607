"""Numbers under keys, which the host and a set's probes share."""

import struct
from collections.abc import Callable, Mapping

from underwatch.orders.table import Fields
from underwatch.probes.errors import ProbeError
from underwatch.units import WORD

FIRST_LEARNED, END_LEARNED = 128, 255
_ENTRY = struct.Struct("<3Q")
_ENTRIES_AN_ORDER = 170

Key = int | tuple[int, int]
Entries = Mapping[int, int] | Mapping[tuple[int, int], int] | Mapping[Key, int]


class Table:
    """Made by `Probes.table`. A key is one number or two, and the value 0 means no entry."""

    def __init__(self, number: int, order: Callable[..., Fields]) -> None:
        self.number, self._order = number, order

    @property
    def is_learned(self) -> bool:
        return self.number >= FIRST_LEARNED

    def __setitem__(self, key: Key, value: int) -> None:
        self.update({key: value})

    def update(self, entries: Entries) -> None:
        rows = [(*(key if isinstance(key, tuple) else (key, 0)), n) for key, n in entries.items()]
        if not all(len(row) == 3 and all(isinstance(n, int) for n in row) for row in rows):
            raise ProbeError("a table holds numbers, under keys of one or two: give only those")
        packed = [_ENTRY.pack(*(number % WORD for number in row)) for row in rows]
        for at in range(0, len(packed), _ENTRIES_AN_ORDER):
            data = b"".join(packed[at : at + _ENTRIES_AN_ORDER])
            self._order("put_entries", table=self.number, entries=data)

    def read(self) -> dict[Key, int]:
        """A key whose second number is 0 is given as its first."""
        found: dict[Key, int] = {}
        cursor = 0
        while True:
            answer = self._order("entries", table=self.number, cursor=cursor)
            for first, second, value in zip(*[iter(answer["entries"])] * 3, strict=True):
                found[(first, second) if second else first] = value
            if not (cursor := answer["next"]):
                return found

    def replace(self, entries: Entries) -> None:
        """Also removes all others, such as a lasting set has from an earlier host."""
        self.update(dict.fromkeys(self.read(), 0))
        self.update(entries)

"""The disk then and now, with no sector fetched twice."""

from collections.abc import Callable
from itertools import groupby

from underwatch.checkpoints.limits import Budget, DamageError
from underwatch.checkpoints.runs import Runs, covering
from underwatch.units import SECTOR

_STEPS_PER_SECTOR = 6  # For the memory that it takes.

Reader = Callable[[int, int], bytes]
"""Takes a byte offset on the whole disk and a size, both multiples of 512."""


class CachedDisk:
    """One view. `shared` holds the sectors that were not written, for both views."""

    def __init__(
        self, reader: Reader, written: Runs, shared: dict[int, bytes], budget: Budget
    ) -> None:
        self.budget = budget
        self._reader, self._written, self._shared = reader, written, shared
        self._own: dict[int, bytes] = {}

    def read(self, offset: int, size: int) -> bytes:
        sectors = covering(range(offset, offset + size), SECTOR)
        self.budget.spend(len(sectors))
        for missing, run in groupby(sectors, lambda sector: not self._cached(sector)):
            if missing:
                self._fetch(list(run))
        return b"".join(map(self._cached, sectors))[offset % SECTOR :][:size]

    def _cached(self, sector: int) -> bytes:
        return self._shared.get(sector) or self._own.get(sector, b"")

    def _fetch(self, sectors: list[int]) -> None:
        self.budget.spend(len(sectors) * _STEPS_PER_SECTOR)
        data = self._reader(sectors[0] * SECTOR, len(sectors) * SECTOR)
        if len(data) != len(sectors) * SECTOR:
            raise DamageError("the disk ends too soon")
        for at, sector in enumerate(sectors):
            cache = self._own if self._written.touches(range(sector, sector + 1)) else self._shared
            cache[sector] = data[at * SECTOR : (at + 1) * SECTOR]

"""How a second cache below the guest's would fare, by when it takes a page in.

Taking pages as the guest reads them fills it with what the guest holds anyway. Taking them as the
guest evicts them makes the two caches add up.
"""

from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from underwatch.cache.pages import PAGES_A_MIB, Move, Moves, Page
from underwatch.errors import UnderwatchError
from underwatch.log.event import Event

DEFAULT_SIZES = (8, 16, 32, 64, 128, 256, 512)


class HitRatio(NamedTuple):
    mib: int
    reads: int
    demand: float
    eviction: float


class _Cache:
    """It drops the page that was least recently put in."""

    def __init__(self, mib: int, *, takes: tuple[Move, ...]) -> None:
        self._capacity, self._takes = mib * PAGES_A_MIB, takes
        self._pages: OrderedDict[Page, None] = OrderedDict()
        self.hits = 0

    def follow(self, move: Move, pages: list[Page]) -> None:
        if move == "evict" and move not in self._takes:
            return
        held = self._pages
        for page in pages:
            if page in held:
                del held[page]
                self.hits += move == "read"
            if move in self._takes:
                held[page] = None
                if len(held) > self._capacity:
                    held.popitem(last=False)


def simulate_cache(events: Iterable[Event], sizes: Iterable[int] = DEFAULT_SIZES) -> list[HitRatio]:
    """The share of the pages read that a cache of each size, in MiB, would have had."""
    caches = {
        mib: (_Cache(mib, takes=("read", "write")), _Cache(mib, takes=("evict",)))
        for mib in sorted(sizes)
    }
    if min(caches, default=0) < 1:
        raise UnderwatchError("a cache has 1 MiB or more: give sizes such as 32,64,128")
    reads = 0
    for move, pages in Moves(events):
        reads += len(pages) if move == "read" else 0
        for pair in caches.values():
            for cache in pair:
                cache.follow(move, pages)
    return [
        HitRatio(mib, reads, *(cache.hits / max(reads, 1) for cache in pair))
        for mib, pair in caches.items()
    ]

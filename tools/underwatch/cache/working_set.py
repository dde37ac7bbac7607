"""How many of a guest's reads more memory would have saved (after MemRx).

Evicted pages queue up as if a larger cache still held them. When one is read again, its depth in
that queue is the memory that would have kept it.
"""

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from sortedcontainers import SortedList

from underwatch.cache.pages import PAGES_A_MIB, Moves, Page
from underwatch.log.event import Event

KNEE = 0.02  # The share of the misses that may remain.
LEAST_THRASHING = PAGES_A_MIB  # misses


class WorkingSet(NamedTuple):
    extra_mib: int
    """How much more memory would end the thrashing. 0 if there was none."""
    misses: int
    """Pages that were read again after their eviction."""
    first_reads: int
    """Pages that no memory would have saved."""
    evictions: int
    lost_events: int
    curve: list[float]
    """The share of `misses` that would remain with 0, 1, 2... more MiB."""


def estimate_working_set(events: Iterable[Event], *, sample: int = 1) -> WorkingSet:
    """If the events tell of only one page in `sample`, each stands for that many."""
    moves = Moves(events)
    ghosts: dict[Page, int] = {}
    queue: SortedList[int] = SortedList()
    saved_by: Counter[int] = Counter()
    evictions = reads = 0
    for move, pages in moves:
        if move == "boot":
            ghosts.clear()
            queue.clear()
        reads += len(pages) * sample if move == "read" else 0
        for page in pages:
            if (serial := ghosts.pop(page, None)) is not None:
                position = queue.index(serial)
                del queue[position]
                if move == "read":
                    saved_by[(len(queue) - position) * sample // PAGES_A_MIB + 1] += sample
            if move == "evict":
                ghosts[page] = evictions = evictions + 1
                queue.add(evictions)

    misses = saved_by.total()
    saved = itertools.accumulate(saved_by[mib] for mib in range(max(saved_by, default=0) + 1))
    curve = [(misses - count) / misses for count in saved] if misses else [0.0]
    knee = next(mib for mib, share in enumerate(curve) if share <= KNEE)
    extra_mib = knee if misses >= LEAST_THRASHING else 0
    evictions *= sample
    return WorkingSet(extra_mib, misses, reads - misses, evictions, moves.lost_events, curve)

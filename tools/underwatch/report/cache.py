"""What entered and left the guest's cache in one boot, and its miss-ratio curve."""

import math
from collections.abc import Iterator

from underwatch.cache import estimate_working_set
from underwatch.log import Event
from underwatch.report.source import EVER, HERE, Row, Source
from underwatch.report.texts import named
from underwatch.units import SECTORS_A_PAGE

_POINTS = 400
_MOST_VOLUMES = 16
# Primes, so that no common stride of reads falls wholly in or out of the sample.
_SAMPLES = (1, 3, 5, 7, 11, 17, 31, 61, 127, 251, 509, 1021)


def cache(boot: Source, most_pages: int) -> Row | None:
    def pages_by(table: str, column: str) -> list[tuple[str, int]]:
        rows = boot.rows(
            f"""select {column} as name, coalesce(sum(pages), 0) as pages from {table}
            where {HERE} group by 1 order by 2 desc, 1"""
        )
        return [(named(row["name"]), row["pages"]) for row in rows]

    promoted, evicted = pages_by("cache_promote", "op"), pages_by("cache_evict", "cause")
    if not promoted and not evicted:
        return None
    pages = sum(count for _, count in promoted + evicted)
    volumes = boot.rows(
        f"""select device, sector, arg_max("unknown", position) as "unknown"
        from cache_volume where {EVER} and position <= $last
        group by device, sector order by device, sector limit {_MOST_VOLUMES}"""
    )
    return {
        "promoted": promoted,
        "evicted": evicted,
        "volumes": [row | {"unknown": named(",".join(row["unknown"] or ()))} for row in volumes],
        "curve": _curve(boot, pages, most_pages),
    }


def _curve(boot: Source, pages: int, most_pages: int) -> Row:
    """The estimate follows single pages, so in a long log it follows a sample of them.

    If even the sparsest sample is too much, it stops early.
    """
    fitting = (size for size in _SAMPLES[1:] if pages / size <= most_pages * 0.9)
    sample = 1 if pages <= most_pages else next(fitting, _SAMPLES[-1])
    stopped_at = None
    followed = 0

    def events() -> Iterator[Event]:
        nonlocal stopped_at, followed
        for row in _sampled_moves(boot, sample, most_pages):
            followed += row["pages"] or 1
            if followed > most_pages:
                stopped_at = row["time"]
                break
            yield Event(row, machine="", boot="")
        # Without one event of the cache the estimate would refuse, and a sample may have none.
        yield Event(type="cache.evict", machine="", boot="", device=0, sector=0, pages=0)

    found = estimate_working_set(events(), sample=sample)
    step = math.ceil(len(found.curve) / _POINTS)
    places = sorted({*range(0, len(found.curve), step), found.extra_mib, len(found.curve) - 1})
    return {
        "extra_mib": found.extra_mib,
        "misses": found.misses,
        "points": [(mib, round(found.curve[mib], 4)) for mib in places],
        "sample": sample,
        "stopped_at": stopped_at,
    }


def _sampled_moves(boot: Source, sample: int, limit: int) -> Iterator[Row]:
    """Every so many pages of each disk, numbered anew, so that a run of them is still a run."""
    page = f"sector // {SECTORS_A_PAGE}"
    low, high = (f"({first} + {sample - 1}) // {sample}" for first in (page, f"{page} + pages"))
    run = f"position, time, type, device, {low} * {SECTORS_A_PAGE} as sector, {high} - ({low})"
    return boot.stream(
        f"""select * from (
            select {run} as pages, op from cache_promote where {HERE}
            union all select {run}, 'evict' from cache_evict where {HERE}
            union all select position, time, type, 0, 0, 0, null from "rollback" where {HERE})
        where pages > 0 or type = 'rollback' order by position limit {limit + 1}"""
    )

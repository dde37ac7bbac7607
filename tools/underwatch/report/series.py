"""A boot's activity over time, in bins. Empty bins are left out."""

import itertools

from underwatch.report.source import HERE, Row, Source
from underwatch.units import SECTOR

_SILENCE = 3  # Seconds: three heartbeats.
_MOST_SILENCES = 100


def bin_width(seconds: float, bins: int) -> float:
    widths = (step * 10.0**power for power in itertools.count(-3) for step in (1, 2, 5))
    return next(width for width in widths if width * bins >= seconds)


def series(boot: Source, bins: int) -> Row:
    width = bin_width(boot.values["stop"] - boot.values["start"], bins)

    def binned(table: str, sums: str, time: str = "time", where: str = "true") -> Row:
        return boot.columns(
            f"""select floor({time} / $width + 1e-9)::bigint as bin, {sums}
            from {table} where {HERE} and {where} group by bin order by bin""",
            width=width,
        )

    def totals(table: str, fields: str, limit: int) -> Row:
        """Of counters since boot, the last in each bin is enough."""
        return boot.columns(
            f"""select max(time) as time, {fields} from {table} where {HERE}
            group by floor(time / $width) order by 1""",
            width=bin_width(boot.values["stop"] - boot.values["start"], limit),
        )

    def moved(op: str) -> str:
        return f"coalesce(sum(sectors) filter (op = '{op}'), 0) * {SECTOR} as {op}"

    return {
        "width": width,
        "starts": binned("process_start", "count(*) as count", where='"rollback" is not true'),
        "disk": binned(
            "disk_io",
            f"{moved('read')}, {moved('write')}",
            time="greatest(time - coalesce(age, 0), $start)",
        ),
        "promoted": binned("cache_promote", "sum(pages) as pages"),
        "evicted": binned("cache_evict", "sum(pages) as pages"),
        "hits": binned("probe_hit", "count(*) as count"),
        "heartbeats": totals("heartbeat", "max(exits) as exits", bins // 4),
        "stats": totals("stats", "max(link_bytes) as link, max(pool_used) as pool", bins // 8),
        "silences": boot.rows(
            f"""select lag(time) over (order by position) as since, time as until
            from heartbeat where {HERE}
            qualify until - since > {_SILENCE} order by until - since desc limit {_MOST_SILENCES}"""
        ),
        "failed_requests": boot.value(f"select count(*) from disk_io where {HERE} and failed"),
    }

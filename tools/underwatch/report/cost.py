"""What the hypervisor itself took in one boot. Its counters all run from the boot."""

import json

from underwatch.report.source import EVER, HERE, Row, Source
from underwatch.report.texts import shown

TICKS_AN_EXIT = 1000  # The model of docs/performance.md.
_MOST_REASONS = 32


def cost(boot: Source) -> Row:
    stats = boot.row(
        f"""select time, exits_by_reason, pool_size, link_bytes from stats
        where {EVER} and position = (select max(position) from stats where {HERE})"""
    )
    by_reason = json.loads(stats.pop("exits_by_reason", None) or "{}")
    latest = boot.row(f"select max(time) as time, max(exits) as exits from heartbeat where {HERE}")
    if stats and stats["time"] >= (latest["time"] or 0):
        latest = {"time": stats["time"], "exits": sum(by_reason.values())}
    reasons = sorted(by_reason.items(), key=lambda reason: -reason[1])[:_MOST_REASONS]
    return latest | {
        "stats": stats or None,
        "reasons": [(shown(name, 32), count) for name, count in reasons if count],
        "pool_peak": boot.value(f"select max(pool_used) from stats where {HERE}"),
        "ticks_an_exit": TICKS_AN_EXIT,
    }

"""Hidden processes, panics and lost events, over the whole set of logs."""

import json

from underwatch.report import limits
from underwatch.report.boots import WITHIN
from underwatch.report.source import WALL, Row, Source
from underwatch.report.texts import named, shown

_PLACE = "id, machine, boot"
_FIRST = f"min(time) as time, min({WALL}) as wall"
_CENSUSES = 40  # As the detector's shortest window.

# A bare capture has the hypervisor's mismatches, but not what a recorder makes of them.
SUSPECTS = """(
    select machine, boot, position, time, wall, space, method, missing_from, pid, ppid, uid, name,
        exe, p_value, slope, cpu_time, samples
    from hidden_identified
    union all by name
    select machine, boot, position, time, wall, space, 'cross-view' as method, missing_from, pid,
        ppid, uid, name, exe
    from census_mismatch anti join hidden_identified using (machine, boot, space)
    where len(missing_from) > 0)"""


def hidden(source: Source) -> Row:
    suspects = WITHIN.format(table=SUSPECTS)
    detections = WITHIN.format(table="hidden_detected")
    fields = ("pid", "ppid", "uid", "name", "exe", "p_value", "slope", "cpu_time", "samples")
    return {
        # A count and a name may be evidence of the same process.
        "count": source.value(
            f"""select coalesce(sum(most), 0) from (select max(count) as most from (
                select id, count(distinct space) as count from {suspects} group by id
                union all select id, count from {detections}) group by id)"""
        ),
        "identified": _listed(
            source,
            f"""select {_PLACE}, {_FIRST}, space, list(distinct method) as methods,
                list_distinct(flatten(list(distinct missing_from))) as missing_from,
                {", ".join(f"arg_max({field}, position) as {field}" for field in fields)}
            from {suspects} group by {_PLACE}, space""",
        ),
        "detected": _listed(
            source,
            f"""select {_PLACE}, {_FIRST}, count, count(*) as times, min(p_value) as p_value,
                arg_min(samples, p_value) as samples
            from {detections} group by {_PLACE}, count""",
        ),
        "unjudged": _listed(
            source,
            f"""select {_PLACE}, min(time) as time, min(wall) as wall from (
                select {_PLACE}, {_FIRST} from {WITHIN.format(table="census")}
                    anti join hidden_detected using (machine, boot)
                where spaces > processes group by {_PLACE}, number // {_CENSUSES}
                having count(*) >= {_CENSUSES - 2})
            group by {_PLACE}""",
        ),
    }


def panics(source: Source) -> Row:
    found = _listed(
        source,
        f"""select {_PLACE}, time, {WALL} as wall, reason, backtrace
        from {WITHIN.format(table="panic")}""",
        limits.PANICS,
        whole="backtrace",
    )
    for panic in found["rows"]:
        panic["backtrace"] = [
            [named(frame.get(part)) for part in ("offset", "function", "source")]
            for frame in json.loads(panic["backtrace"] or "[]")
        ]
    return found


def losses(source: Source) -> Row:
    lost = WITHIN.format(table="lost")
    sums = "coalesce(sum(count), 0) as count, coalesce(sum(process_events), 0) as process_events"
    return source.row(f"select {sums} from {lost}") | _listed(
        source,
        f"""select {_PLACE}, {_FIRST}, max(time) as last_time, reason, {sums}
        from {lost} group by {_PLACE}, reason""",
    )


def _listed(source: Source, sql: str, limit: int = limits.FINDINGS, whole: str = "") -> Row:
    """Each machine's first comes before any machine's second."""
    rows = source.rows(
        f"""select * from (
            select *, count(*) over () as total from ({sql})
            order by row_number() over (partition by machine order by id, time), id limit {limit})
        order by id, time"""
    )
    total = rows[0]["total"] if rows else 0
    for row in rows:
        del row["total"]
        for name, value in row.items():
            if isinstance(value, list):
                row[name] = sorted(map(named, value))[:8]
            elif isinstance(value, str) and name != whole:
                row[name] = named(value) if name == "machine" else shown(value)
    return {"total": total, "rows": rows}

"""The boots of a set of logs, and which of them the report has room for."""

from underwatch.log.selection import When, bound
from underwatch.report import limits
from underwatch.report.source import EVER, WALL, Row, Source
from underwatch.report.texts import named

# The events of `table` that are to be reported, in all boots, each with its boot's `id`.
WITHIN = """(
    select event.*, id from {table} event join report_boots using (machine, boot)
    where position between report_boots.first and report_boots.last)"""


def find_boots(source: Source, since: When | None, until: When | None) -> None:
    """Makes `report_boots`.

    The tables hold all events, since those outside the times asked for tell which services were
    on, what a process is called, and whether it was undone.
    """
    tests, values = ["true"], {}
    for name, when, comparison in (("since", since, ">="), ("until", until, "<=")):
        if when is not None:
            column, values[name] = bound(when)
            kind = "timestamp" if column == "wall" else "double"
            tests.append(f"{column} {comparison} ${name}::{kind}")
    asked = f"filter ({' and '.join(tests)})"
    source.run(
        f"""create temp table report_boots as
        select row_number() over (order by origin) as id, * from (
            select machine, boot, min(position) as origin, max(position) as final,
                min(time) as origin_time,
                min(position) {asked} as first, max(position) {asked} as last,
                min(time) {asked} as start, max(time) {asked} as stop,
                min(wall) {asked} as wall, max(wall) {asked} as last_wall,
                count(*) {asked} as events
            from events group by machine, boot)
        where events > 0""",
        **values,
    )


def totals(source: Source) -> Row:
    return source.row(
        f"""select *, {WALL} as wall from (
            select count(*) as boots, count(distinct machine) as machines,
                coalesce(sum(events), 0) as events, min(wall) as wall,
                strftime(max(last_wall), '%Y-%m-%dT%H:%M:%S.%fZ') as last_wall
            from report_boots)"""
    )


def ranked_boots(source: Source) -> list[Row]:
    """Those with the gravest findings first, and then each machine's newest in turn."""
    return source.rows(
        f"""with found as (
            select id, count(*) as findings, max(case
                when type = 'panic' or type like 'hidden.%' then 3
                when severity in ('critical', 'high') then 2 else 1 end) as gravity
            from {WITHIN.format(table="events")} where severity is not null group by id)
        select * exclude (wall, last_wall, findings, gravity), coalesce(findings, 0) as findings,
            {WALL} as wall, strftime(last_wall, '%Y-%m-%dT%H:%M:%S.%fZ') as last_wall
        from report_boots left join found using (id)
        order by gravity desc nulls last,
            row_number() over (partition by machine, gravity order by id desc), id desc
        limit {limits.LISTED_BOOTS}"""
    )


def listing(boot: Row) -> Row:
    plain = ("id", "start", "stop", "wall", "last_wall", "events", "findings")
    return {name: boot[name] for name in plain} | {
        "machine": named(boot["machine"]),
        "boot": boot["boot"],
    }


def facts(boot: Source) -> Row:
    found = boot.row(
        f"""select version, cpus, tsc_hz, reserved, annexed, baud, image_hash, settings_hash
        from "boot" where {EVER} order by position limit 1"""
    )
    ending = boot.row(
        f"""select position, cause from shutdown where {EVER}
        union all select position, 'panic' from panic where {EVER} order by position desc limit 1"""
    )
    found["ending"] = ending.get("cause")
    return {
        name: named(value) if isinstance(value, str) else value for name, value in found.items()
    }

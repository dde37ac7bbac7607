"""What happened at one moment of a boot, and the spans that were rolled back."""

from underwatch.report.alerts import ALERTS
from underwatch.report.findings import SUSPECTS
from underwatch.report.source import EVER, HERE, Row, Source
from underwatch.report.texts import named, shown

_ALERT_TEXT = """concat_ws(' · ', detail, fields ->> 'comm', fields ->> 'path')"""
_COST = "format('{:,} pages and {:,} sectors', pages, sectors)"
_SERVICES = "concat('on: ', coalesce(nullif(array_to_string(services, ', '), ''), 'none'))"
_LONGEST = 400

# For each lane, by type of event: expressions for the kind and the text.
_LANES = {
    "findings": {
        "alert": ("kind", _ALERT_TEXT),
        "panic": ("'panic'", "reason"),
        "hidden.detected": ("'hidden'", "concat(count, ' more counted than the guest reports')"),
        "hidden.identified": (
            "'hidden'",
            "concat_ws(' · ', exe, 'pid ' || pid, 'space ' || space)",
        ),
        "lost": ("'lost'", "concat(format('{:,}', count), ' dropped by ', reason)"),
    },
    "marks": {"mark": ("'mark'", "text")},
    "checkpoints": {
        "checkpoint": ("type", "concat('number ', number)"),
        "rollback": ("type", f"concat('to number ', number, ', undoing ', {_COST})"),
        "commit": ("type", f"concat('number ', number, ' ends, keeping ', {_COST})"),
    },
    "control": {
        "boot": ("type", _SERVICES),
        "services": ("type", _SERVICES),
        "pause": ("type", "concat('by ', cause)"),
        "resume": ("type", "concat('by ', cause)"),
        "memory.write": ("type", "concat(size, ' bytes at ', address, ', by the host')"),
        "inflation": ("type", "if(active, 'began', concat('ended (', cause, ')'))"),
        "shutdown": ("type", "cause"),
    },
}
_TABLES = {"alert": ALERTS, "hidden.identified": SUSPECTS}


def markers(boot: Source, limit: int) -> dict[str, list[Row]]:
    # Planning a statement takes longer than running it on a short boot, so absent types stay out.
    types = set()
    for row in boot.stream(f"select distinct type, severity from events where {HERE}"):
        types.add("hidden.identified" if row["type"] == "census.mismatch" else row["type"])
        types.add("alert" if row["severity"] else row["type"])
    lanes = {}
    for lane, parts in _LANES.items():
        moments = " union all ".join(
            f"select position, time, {kind} as kind, {text} as text "
            f"from {_table(name)} where {HERE}"
            for name, (kind, text) in parts.items()
            if name in types
        )
        lanes[lane] = _lane(boot, moments, limit) if moments else []
    return lanes


def _table(event_type: str) -> str:
    return _TABLES.get(event_type) or f'"{event_type.replace(".", "_")}"'


def _lane(boot: Source, moments: str, limit: int) -> list[Row]:
    """Where a kind has more than its share, neighbours are joined, and the first speaks for all."""
    boot.run(
        f"""create or replace temp table report_moments as
        with kinds as (
            select kind, count(*) as total, greatest($limit // count(*) over (), 1) as room,
                sum(count(*)) over () <= $limit as all_fit, min(time) as since, max(time) as until
            from ({moments}) group by kind)
        select min(position) as position, count(*) as count, max(time) as last_time
        from ({moments}) join kinds using (kind)
        group by kind, if(all_fit or total <= room, position,
            floor((time - since) / (until - since + 1e-6) * room)::bigint)
        order by count, position limit $limit""",
        limit=limit,
    )
    rows = boot.rows(
        f"""select time, kind, left(text, {_LONGEST}) as text, count, last_time
        from ({moments}) join report_moments using (position) order by position"""
    )
    return [row | {"kind": named(row["kind"]), "text": shown(row["text"])} for row in rows]


def find_undone_spans(boot: Source) -> None:
    """Makes `report_undone`. A checkpoint that the log lacks was taken before its start."""
    boot.run(
        f"""create or replace temp table report_undone as
        select number, coalesce(lag(position) over earlier, $origin - 1) as after,
            position as before, coalesce(lag(time) over earlier, $origin_time) as since,
            time as until
        from (select number, position, time, type from "checkpoint" where {EVER}
            union all select number, position, time, type from "rollback" where {EVER})
        window earlier as (partition by number order by position)
        qualify type = 'rollback'"""
    )


def undone_spans(boot: Source, limit: int) -> list[Row]:
    spans = "from report_undone where before >= $first and after <= $last"
    return boot.rows(
        f"""select min(since) as since, max(until) as until, min(number) as number,
            count(*) as count
        {spans} group by if((select count(*) {spans}) <= $limit, before,
            floor((least(until, $stop) - $start) / ($stop - $start + 1e-6) * $limit)::bigint)
        order by 1""",
        limit=limit,
    )

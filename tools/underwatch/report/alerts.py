"""Alerts, by kind, so that a flood of one hides no other."""

from underwatch.report import limits
from underwatch.report.boots import WITHIN
from underwatch.report.source import WALL, Row, Source
from underwatch.report.texts import field_pairs, named, shown

# A later recorder may give a severity to types of its own.
ALERTS = """(
    select machine, boot, position, time, wall, severity, coalesce(kind, type) as kind, detail,
        address, fields
    from alert
    union all
    select machine, boot, position, time, wall, severity, type, null, null, null from events
    where severity is not null
        and type not in ('alert', 'panic', 'lost', 'hidden.detected', 'hidden.identified'))"""
_GRAVITY = "list_position(['low', 'medium', 'high', 'critical'], severity)"


def alerts(source: Source) -> Row:
    within = WITHIN.format(table=ALERTS)
    source.run(
        f"""create temp table report_kinds as
        select kind, count(*) as count, count(distinct machine) as machines,
            arg_max(severity, coalesce({_GRAVITY}, 0)) as severity,
            row_number() over (order by max({_GRAVITY}) desc nulls last, min(position)) as place
        from {within} group by kind"""
    )
    kinds = source.rows(f"from report_kinds where place <= {limits.ALERT_KINDS} order by place")
    groups = {kind.pop("place"): kind | {"kind": named(kind["kind"]), "rows": []} for kind in kinds}
    for group in groups.values():
        group["severity"] = named(group["severity"])

    # Alerts that differ only in their pid are one row. Each detail on each machine gets a row
    # before any gets a second.
    source.run(
        f"""create temp table report_alerts as
        with alike as (
            select place, hash(detail) as said, hash(machine) as host, min(position) as position,
                count(*) as count, max(time) as last_time
            from {within} join report_kinds using (kind) where place <= {limits.ALERT_KINDS}
            group by place, said, host, id,
                hash(address, regexp_replace(fields, '"pid": ?[0-9]+', ''))),
        turns as (
            select *, row_number() over (partition by place, said, host order by position) as turn
            from alike),
        fair as (
            select *, row_number() over (partition by place, said order by position) as rival
            from turns where turn <= {limits.ALERT_ROWS})
        select place, position, count, last_time,
            row_number() over (partition by place order by turn, rival, position) as line
        from fair qualify line <= {limits.ALERT_ROWS}"""
    )
    for row in source.stream(
        f"""select place, id, machine, boot, time, {WALL} as wall, detail, address, fields,
            count, last_time
        from {within} join report_alerts using (position) order by place, line"""
    ):
        address = row.pop("address")
        fields = field_pairs(row["fields"]) + ([("address", named(address))] if address else [])
        texts = {"machine": named(row["machine"]), "detail": shown(row["detail"]), "fields": fields}
        groups[row.pop("place")]["rows"].append(row | texts)

    total = source.row(
        "select count(*) as kinds, coalesce(sum(count), 0) as count from report_kinds"
    )
    return total | {"groups": list(groups.values())}

"""When each service was on: what was off must not pass for quiet."""

from underwatch.orders.services import SERVICES
from underwatch.report.source import Row, Source

_MOST_SPANS = 100  # for one service in one boot


def find_service_spans(source: Source) -> None:
    """Makes `report_services`. Its `services` are null where the log does not tell."""
    source.run(
        """create temp table report_services as
        with told as (
            select machine, boot, position, 0 as time, services from "boot"
            union all select machine, boot, position, time, services from services
            union all select machine, boot, origin - 1, 0, null from report_boots),
        spans as (
            select id, position, services, greatest(time, start) as since,
                least(lead(time) over later, stop) as until,
                lead(position) over later as next, first, last
            from told join report_boots using (machine, boot)
            window later as (partition by id order by position))
        select id, position, since, until, services from spans
        where position <= last and (next is null or next > first)"""
    )


def coverage(source: Source) -> list[Row]:
    """For each service, in how many boots it was always on, always off, or never known."""
    return source.rows(
        """select name, count(*) filter (was_on and not was_off and not is_unknown) as "on",
            count(*) filter (was_off and not was_on and not is_unknown) as "off",
            count(*) filter (is_unknown) as "unknown",
            count(*) filter (was_on and was_off and not is_unknown) as partly
        from (
            select name, bool_or(name in services) as was_on,
                bool_or(name not in services) as was_off, bool_or(services is null) as is_unknown
            from report_services, unnest($names::varchar[]) as known(name) group by id, name)
        group by name order by list_position($names::varchar[], name)""",
        names=list(SERVICES),
    )


def service_spans(boot: Source) -> dict[str, list[Row]]:
    spans: dict[str, list[Row]] = {name: [] for name in SERVICES}
    for row in boot.stream(
        "select since, until, services from report_services where id = $id order by position"
    ):
        for name, own in spans.items():
            told = row["services"]
            state = "unknown" if told is None else "on" if name in told else "off"
            if len(own) == _MOST_SPANS:
                own[-1]["state"] = state = state if state == own[-1]["state"] else "varying"
            if own and own[-1]["state"] == state:
                own[-1]["until"] = row["until"]
            else:
                own.append({"since": row["since"], "until": row["until"], "state": state})
    return spans

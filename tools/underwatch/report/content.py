"""All that a report says, as the data from which its page is drawn."""

from underwatch.log.selection import When
from underwatch.report import boots, findings, limits, markers, services
from underwatch.report.alerts import alerts
from underwatch.report.cache import cache
from underwatch.report.cost import cost
from underwatch.report.processes import processes
from underwatch.report.series import series
from underwatch.report.source import Row, Source


def gather(source: Source, since: When | None, until: When | None) -> Row:
    boots.find_boots(source, since, until)
    services.find_service_spans(source)
    ranked = boots.ranked_boots(source)
    detailed = ranked[: limits.DETAILED_BOOTS]
    share = limits.share_among(len(detailed))
    details = {boot["id"]: _detail(source.having(**boot), share) for boot in detailed}
    return {
        "totals": boots.totals(source),
        "coverage": services.coverage(source),
        "panics": findings.panics(source),
        "hidden": findings.hidden(source),
        "alerts": alerts(source),
        "lost": findings.losses(source),
        "first_boot": ranked[0]["id"] if ranked else None,
        "boots": [
            boots.listing(boot) | {"detail": details.get(boot["id"])}
            for boot in sorted(ranked, key=lambda boot: boot["id"])
        ],
    }


def _detail(boot: Source, share: limits.Share) -> Row:
    markers.find_undone_spans(boot)
    return {
        "cache": cache(boot, share.cache_pages),  # First, while DuckDB holds little memory.
        "facts": boots.facts(boot),
        "services": services.service_spans(boot),
        "markers": markers.markers(boot, share.markers),
        "undone": markers.undone_spans(boot, share.markers),
        "series": series(boot, share.bins),
        "processes": processes(boot, share),
        "cost": cost(boot),
    }

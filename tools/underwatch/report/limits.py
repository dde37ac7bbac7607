"""What keeps a report under 20 MB, whatever the logs hold. Sizes of texts are bytes in the page."""

from typing import NamedTuple

LISTED_BOOTS = 1000
DETAILED_BOOTS = 40
ALERT_KINDS = 60
ALERT_ROWS = 20  # of each kind
FINDINGS = 100  # of each other sort
PANICS = 20
NOTICES = 20
NAME = 100
TEXT = 300
MOST_COMMAND = 6400


class Share(NamedTuple):
    """What one boot may take."""

    bins: int
    processes: int
    command_bytes: int
    markers: int
    """Of each sort."""
    cache_pages: int


def share_among(boots: int) -> Share:
    boots = max(boots, 1)
    return Share(
        bins=min(40_000 // boots, 25_000),
        processes=16_000 // boots,
        command_bytes=4_000_000 // boots,
        markers=1600 // boots,
        cache_pages=300_000 // boots,
    )

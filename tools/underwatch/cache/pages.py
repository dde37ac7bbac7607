"""The pages that entered and left the guest's cache, one by one."""

from collections.abc import Iterable, Iterator
from typing import Literal

from underwatch.errors import UnderwatchError
from underwatch.log.event import Event
from underwatch.units import SECTORS_A_PAGE

PAGES_A_MIB = 256
_LONGEST_RUN = 1 << 16  # Far more than the hypervisor sends, so that no log can be endless.

Page = tuple[str, int, int]  # machine, device, sector
Move = Literal["read", "write", "evict", "boot"]


class Moves:
    """Iterate once. `boot` comes with no page, at the start of each boot and at a rollback."""

    def __init__(self, events: Iterable[Event]) -> None:
        self._events = events
        self.lost_events = 0

    def __iter__(self) -> Iterator[tuple[Move, list[Page]]]:
        boot = None
        for event in self._events:
            if event.type == "lost":
                self.lost_events += event.count
            elif event.type == "rollback" and boot is not None:
                yield "boot", []
            elif event.type in ("cache.promote", "cache.evict"):
                if event.boot != boot:
                    boot = event.boot
                    yield "boot", []
                size = min(event.pages, _LONGEST_RUN) * SECTORS_A_PAGE
                sectors = range(event.sector, event.sector + size, SECTORS_A_PAGE)
                pages = [(event.machine, event.device, sector) for sector in sectors]
                yield event.get("op", "evict"), pages
        if boot is None:
            raise UnderwatchError("there are no cache events: record with `--enable cache`")

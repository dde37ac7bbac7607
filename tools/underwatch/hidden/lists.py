"""The lists of processes that the guest reported, put together from their parts and changes."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from underwatch.errors import UnderwatchError
from underwatch.log.event import Event

if TYPE_CHECKING:
    from underwatch.guest import Guest

_PATIENCE = 15  # heartbeats, which is more than the longest time between two reports


class Report(NamedTuple):
    """The very list that a census compared. All of it is the guest's word."""

    boot: str
    time: float
    number: int
    processes: list[dict[str, Any]]
    """Each has `pid`, `name`, `cpu_time` and `spaceless`."""


def read_reports(events: Iterable[Event]) -> Iterator[Report]:
    """After a lost part it yields nothing until the hypervisor sends a whole list again."""
    processes: dict[int, dict[str, Any]] = {}
    expected: tuple[str, int, int] | None = None
    for event in events:
        if event.type != "census.list":
            continue
        if event.whole and event.part == 0:
            processes = {}
        elif (event.boot, event.number, event.part) != expected:
            expected = None
            continue
        processes |= {row["pid"]: row for row in event.listed}
        for row in event.gone:
            processes.pop(row["pid"], None)
        if event.last:
            expected = event.boot, event.number + 1, 0
            rows = [dict(processes[pid]) for pid in sorted(processes)]
            yield Report(event.boot, event.time, event.number, rows)
        else:
            expected = event.boot, event.number, event.part + 1


def latest_report(guest: "Guest") -> Report:
    guest.enable("hidden")
    events = guest.follow(past=False)
    guest.order("send_report")
    for report in read_reports(_for_a_while(events)):
        return report
    raise UnderwatchError("the guest has sent no report: run `uw report` in it")


def _for_a_while(events: Iterable[Event]) -> Iterator[Event]:
    heartbeats = 0
    for event in events:
        if (heartbeats := heartbeats + (event.type == "heartbeat")) > _PATIENCE:
            return
        yield event

"""Choosing the events of one process."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from underwatch.log.event import Event

_REMEMBERED_SPACES = 4096

Space = tuple[str, int]  # boot, number


def of_process(
    events: Iterable[Event], pid: int | None, name: str | None, space: int | None
) -> Iterator[Event]:
    """A space starts before its exec names it, so its start is kept back until then."""
    if space is not None:
        events = (event for event in events if event.get("space") == space)
    if pid is None and name is None:
        yield from events
        return
    chosen: set[Space] = set()
    unnamed: OrderedDict[Space, list[Event]] = OrderedDict()
    for event in events:
        here = (event.boot, event.get("space", 0))
        if _names_it(event, pid, name):
            earlier = []
            # Before an exec, the process had the same pid but another name.
            before = (event.boot, event.get("previous_space", 0) if name is None else 0)
            for known in (before, here):
                earlier += unnamed.pop(known, [])
                if known[1]:
                    chosen.add(known)
            yield from sorted(earlier, key=lambda kept: kept.seq)
            yield event
        elif here in chosen:
            yield event
        elif event.type in ("process.start", "process.exit"):
            unnamed.setdefault(here, []).append(event)
            if len(unnamed) > _REMEMBERED_SPACES:
                unnamed.popitem(last=False)


def _names_it(event: Event, pid: int | None, name: str | None) -> bool:
    if "pid" not in event or (pid is not None and event.pid != pid):
        return False
    if name is None:
        return True
    # A probe may fetch a `name` that is a file's.
    names = [event.get(field) for field in (["comm"] if "comm" in event else ["name", "exe"])]
    return any(isinstance(own, str) and fnmatchcase(own, name) for own in names)

"""Choosing events by type and time."""

import math
from collections.abc import Iterable
from datetime import datetime
from fnmatch import fnmatchcase

from underwatch.errors import UnderwatchError
from underwatch.log.event import Event, unix_microseconds, wall_text
from underwatch.log.schema import HOST_TYPES, schema

When = float | str | datetime


class Selection:
    def __init__(
        self, types: str | Iterable[str] | None, since: When | None, until: When | None
    ) -> None:
        self.types = None if types is None else _matching_types(types)
        self.since = None if since is None else bound(since)
        self.until = None if until is None else bound(until)

    def admits(self, event: Event) -> bool:
        if self.types is not None and event["type"] not in self.types:
            return False
        if self.since and event[self.since[0]] < self.since[1]:
            return False
        return not (self.until and event[self.until[0]] > self.until[1])


def _matching_types(types: str | Iterable[str]) -> set[str]:
    known = sorted([*(event_type.name for event_type in schema().types.values()), *HOST_TYPES])
    chosen: set[str] = set()
    for entry in [types] if isinstance(types, str) else types:
        for pattern in map(str.strip, entry.split(",")):
            matches = [
                name
                for name in known
                if fnmatchcase(name, pattern) or name.startswith(f"{pattern}.")
            ]
            if not matches:
                raise UnderwatchError(f"no event type {pattern!r}: choose from {', '.join(known)}")
            chosen.update(matches)
    return chosen


def bound(when: When) -> tuple[str, float | str]:
    """The field to compare, and the value to compare it with."""
    try:
        if isinstance(when, str):
            when = _parse(when)
        if isinstance(when, datetime):
            return "wall", wall_text(unix_microseconds(when.astimezone()))
        if not math.isnan(when):
            return "time", when
    except (ValueError, OverflowError):
        pass
    raise UnderwatchError(
        f"{str(when)!r} is no time: give seconds since boot, or a date such as 2026-01-31T12:00:00Z"
    )


def _parse(text: str) -> float | datetime:
    try:
        return float(text)
    except ValueError:
        return datetime.fromisoformat(text.upper())

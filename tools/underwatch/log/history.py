"""The latest events of a live machine, for any number of readers."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable

from underwatch.errors import MachineTimeoutError
from underwatch.log.event import Event

KEPT = 100_000
_BATCH = 2000
_CHECK_INTERVAL = 0.2  # seconds


class History:
    """Events are numbered from 0. A reader that falls behind misses those no longer kept."""

    def __init__(self, changed: threading.Condition | None = None) -> None:
        self._changed = changed or threading.Condition()
        self._events: deque[Event] = deque(maxlen=KEPT)
        self._has_ended = False
        self.count = 0

    def add(self, events: list[Event]) -> None:
        with self._changed:
            self._events += events
            self.count += len(events)
            self._changed.notify_all()

    def end(self) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def since(self, position: int) -> list[Event]:
        with self._changed:
            count = max(0, self.count - position)
            return list(itertools.islice(reversed(self._events), count))[::-1]

    def wait(
        self, position: int, timeout: float | None, check: Callable[[], object]
    ) -> tuple[list[Event], int]:
        """Some events from `position` on, and the position after them. None come at the end."""
        started = time.monotonic()
        with self._changed:
            while self.count <= position and not self._has_ended:
                check()
                left = _CHECK_INTERVAL if timeout is None else started + timeout - time.monotonic()
                if left <= 0:
                    raise MachineTimeoutError(f"no event came in {timeout:g} s")
                self._changed.wait(min(left, _CHECK_INTERVAL))
            events = self.since(position)
            return events[:_BATCH], self.count - len(events[_BATCH:])

"""Carries pages to one receiver, in a thread of its own, so that nobody else waits for it."""

import threading
import time
from collections.abc import Callable, Hashable
from math import inf

from underwatch.log.event import counted
from underwatch.paging.lane import Lane
from underwatch.paging.receiver import DeliveryError, Page, Receiver, RefusedError

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 300.0  # seconds between tries
_LAST_PAUSE, _LAST_FAILURES = 0.3, 4  # once we are closing
_GRACE = 1.0  # for a try to end after its time is up
_MOST_LANES = 256  # A system that boots unwatched can send alerts of any kind.
_HEADS, _OTHERS = "heads", "others"


class Courier:
    """The kinds of alert take turns, so that a flood of one delays another by one page at most."""

    def __init__(self, receiver: Receiver, rate: int, warn: Callable[[str], object]) -> None:
        self._receiver, self._rate, self._warn = receiver, rate, warn
        self._changed = threading.Condition()
        self._lanes: dict[Hashable, Lane] = {}
        self._deadline = inf
        self._streak = 0  # of failures
        self._thread = threading.Thread(target=self._run, name="underwatch paging", daemon=True)
        self._thread.start()

    def add_alert(self, alert: Page) -> None:
        # Each probe of a policy has words of its own, which are not the guest's.
        kind = alert.get("kind")
        key: Hashable = alert["type"], kind, alert.get("detail") if kind == "probe" else None
        with self._changed:
            is_ours = alert.get("origin") == "host"
            if not (is_ours or key in self._lanes or len(self._lanes) < _MOST_LANES):
                key = _OTHERS
            self._lane((is_ours, key) if is_ours else key).add_alert(alert, time.monotonic())
            self._changed.notify()

    def add_head(self, head: Page) -> None:
        with self._changed:
            self._lane(_HEADS).add_head(head)
            self._changed.notify()

    def hurry(self, deadline: float) -> None:
        """No more pages will come."""
        with self._changed:
            self._deadline, self._streak = deadline, min(self._streak, 1)
            for lane in self._lanes.values():
                lane.sum_up()
                lane.turn = min(lane.turn, time.monotonic())
            self._changed.notify()

    def finish(self) -> None:
        self._thread.join(max(0, self._deadline + _GRACE - time.monotonic()))
        with self._changed:
            left = sum(len(lane.pages) for lane in self._lanes.values())
        if left:
            self._warn(f"{self._receiver.name} never got {counted(left, 'message')}: see the log")

    def _lane(self, key: Hashable) -> Lane:
        if key not in self._lanes:
            self._lanes[key] = Lane(self._rate)
        return self._lanes[key]

    def _run(self) -> None:
        while lane := self._next():
            seconds = min(self._receiver.patience, max(self._deadline - time.monotonic(), 0.01))
            try:
                self._receiver.deliver(lane.pages[0], seconds)
            except (DeliveryError, OSError) as error:
                self._fail(lane, error)
            except Exception as error:  # It must not end all paging, and its words may be secret.
                self._fail(lane, RefusedError(type(error).__name__))
            else:
                self._streak = 0
                self._move_on(lane)

    def _next(self) -> Lane | None:
        with self._changed:
            while (now := time.monotonic()) < self._deadline:
                self._lanes = {key: it for key, it in self._lanes.items() if not it.is_spent(now)}
                lanes = self._lanes.values()
                for lane in lanes:
                    if now >= lane.summary_due:
                        lane.sum_up()
                first = min((it for it in lanes if it.pages), key=lambda it: it.turn, default=None)
                if self._deadline < inf and (not first or self._streak >= _LAST_FAILURES):
                    break
                if first and first.turn <= now:
                    return first
                wake = min([first.turn if first else inf, *(it.summary_due for it in lanes)])
                self._changed.wait(None if wake == inf else wake - now)
            return None

    def _move_on(self, lane: Lane) -> None:
        with self._changed:
            lane.pages.popleft()
            lane.failures, lane.turn = 0, time.monotonic()

    def _fail(self, lane: Lane, error: Exception) -> None:
        failure = f"{self._receiver.name} failed ({getattr(error, 'strerror', None) or error})"
        lane.failures += 1
        if isinstance(error, RefusedError) or lane.failures >= self._receiver.tries:
            page = lane.pages[0]
            self._move_on(lane)
            self._warn(f"{failure}: a message ({page.get('kind', page['type'])}) is given up")
            return
        with self._changed:
            self._streak += 1
            is_first = self._streak == 1
            pause = min(FIRST_PAUSE * 2 ** (lane.failures - 1), LONGEST_PAUSE)
            lane.turn = time.monotonic() + (pause if self._deadline == inf else _LAST_PAUSE)
        if is_first:
            self._warn(f"{failure}: it will be tried again")

"""What the threads of one machine share: whether it is alive, and a way to wait for news."""

import math
import threading
import time
from collections.abc import Callable

from underwatch.emulator.hardware import Ending
from underwatch.errors import MachineError, MachineTimeoutError

LONGEST_SLEEP = 0.2  # Seconds. `done` may raise to call a wait off, of which nobody tells us.
ENDING_WORDS = {
    Ending.POWER_OFF: "powered off",
    Ending.RESET: "was reset",
    Ending.STOPPED: "was stopped",
}


class Monitor:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        """Guards all state that a wait may depend on. Notify it after each change."""
        self.failure: MachineError | None = None
        self.failure_is_known = False
        self.ending: Ending | None = None
        self.timed_out = False
        self._limit: tuple[float, float] | None = None

    def limit_time(self, seconds: float | None) -> None:
        """From now, no wait outlasts `seconds`."""
        self._limit = None if seconds is None else (time.monotonic() + seconds, seconds)

    def fail(self, error: MachineError) -> None:
        """The first failure is the cause; later ones follow from it."""
        with self.changed:
            self.failure = self.failure or error
            self.changed.notify_all()

    def end(self, ending: Ending) -> None:
        with self.changed:
            self.ending = ending
            self.changed.notify_all()

    def raise_failure(self) -> None:
        if self.failure:
            self.failure_is_known = True
            raise self.failure

    def wait(self, done: Callable[[], object], goal: str, timeout: float | None = None) -> None:
        """Waits until `done()`. Raises if that can no longer happen, or time runs out."""
        limits = [self._limit] if self._limit else []
        if timeout is not None:
            limits.append((time.monotonic() + timeout, timeout))
        with self.changed:
            while not done():
                self.changed.wait(min(self._time_left(goal, limits), LONGEST_SLEEP))

    def check(self, goal: str) -> None:
        """Raises as `wait` would, for those who wait elsewhere."""
        if self.failure:  # The caller may be no thread of the user's, so it stays unknown.
            raise self.failure
        self._time_left(goal, [self._limit] if self._limit else [])

    def _time_left(self, goal: str, limits: list[tuple[float, float]]) -> float:
        self.raise_failure()
        if self.ending:
            raise MachineError(f"the machine {ENDING_WORDS[self.ending]} before {goal}")
        deadline, seconds = limit = min(limits, default=(math.inf, math.inf))
        if (left := deadline - time.monotonic()) > 0:
            return left
        self.timed_out |= limit == self._limit
        raise MachineTimeoutError(f"the timeout of {seconds:g} s ran out before {goal}")

    def linger(self, done: Callable[[], object], seconds: float) -> bool:
        """Waits a while for `done()` or the machine's end, and never raises."""
        with self.changed:
            return bool(self.changed.wait_for(lambda: done() or self.ending, seconds))

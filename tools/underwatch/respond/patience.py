"""Waits for a guest by its own running time, which an emulator may stretch or shrink."""

import time
from collections.abc import Iterator

from underwatch.errors import UnderwatchError
from underwatch.guest import Guest

MAX_PAUSE = 3.0  # Wall seconds. Other clients pause the guest briefly in their ordinary work.
_FIRST_INTERVAL, _LAST_INTERVAL = 0.02, 0.5


class NotObeyedError(UnderwatchError):
    """The guest ran, but its kernel did not do what was asked."""


class PausedError(UnderwatchError):
    """The guest's kernel can do nothing, since someone keeps it paused."""


def intervals(guest: Guest, timeout: float, progress: str) -> Iterator[float]:
    """How long to wait before each look. The last comes once the guest has run for `timeout`.

    `progress` tells an error's reader how far things have come.
    """
    boot, deadline = guest.info.boot, _running_time(guest) + timeout
    interval, runs, since = _FIRST_INTERVAL, None, 0.0
    while _running_time(guest) < deadline:
        yield interval
        interval = min(2 * interval, _LAST_INTERVAL)
        if guest.info.boot != boot:
            raise UnderwatchError(f"{progress}, and the machine has restarted: look again")
        state = guest.order("poll")
        if not state["paused"] or state["runs"] != runs:
            runs, since = state["runs"] if state["paused"] else None, time.monotonic()
        elif time.monotonic() - since > MAX_PAUSE:
            raise PausedError(
                f"{progress}, and the guest is paused: run `underwatch resume`, or end the"
                " debugger or dump that holds it"
            )
    yield interval


def _running_time(guest: Guest) -> float:
    status = guest.order("status")
    return float(status["uptime"] - status["paused_time"])

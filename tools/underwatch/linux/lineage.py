"""Joins the address spaces that one process has had, since each exec gives it a new one."""

from collections.abc import Mapping
from typing import Any

_RECENT_EXITS = 4096


class Lineage:
    """Follows the events of a link. One thread may call `note` while others ask."""

    def __init__(self) -> None:
        self._start(None)

    def _start(self, boot: str | None) -> None:
        self._boot = boot
        self._earlier: dict[int, float] = {}
        self._pids: dict[int, int] = {}
        self._ended: dict[int, tuple[float, int | None]] = {}
        self._at_checkpoints: dict[int, tuple[dict[int, float], dict[int, int]]] = {}

    def note(self, event: Mapping[str, Any]) -> None:
        if event["type"] not in ("boot", "process.exit", "process.exec", "checkpoint", "rollback"):
            return
        if event["boot"] != self._boot:
            self._start(event["boot"])
        if event["type"] == "checkpoint":
            self._at_checkpoints[event["depth"]] = self._earlier.copy(), self._pids.copy()
        elif event["type"] == "rollback":
            earlier, pids = self._at_checkpoints.get(event["depth"], ({}, {}))
            self._earlier, self._pids = earlier.copy(), pids.copy()
        elif event["type"] == "process.exit":
            space = event["space"]
            seconds = event["cpu_time"] + self._earlier.pop(space, 0.0)
            self._ended[space] = seconds, self._pids.pop(space, None)
            if len(self._ended) > _RECENT_EXITS:
                del self._ended[next(iter(self._ended))]
        elif event["type"] == "process.exec" and event["space"]:
            # An exec ends the process's own space before it is reported. That of a vfork parent
            # lives on, or at least is known by another pid.
            seconds, pid = self._ended.pop(event.get("previous_space", 0), (0.0, None))
            if seconds and pid in (None, event["pid"]):
                self._earlier[event["space"]] = seconds
            self._pids[event["space"]] = event["pid"]

    def earlier_cpu_times(self) -> dict[int, float]:
        """For each live space, the seconds that its process ran in the spaces before it."""
        return self._earlier.copy()

"""What an open checkpoint means for an emulated machine: a crash is not its end."""

from underwatch.emulator.agent import Agent
from underwatch.emulator.monitor import Monitor
from underwatch.errors import MachineError
from underwatch.log import Event

_FULL = "the checkpoint's store is full: run `underwatch rollback` or `commit`"


class Interval:
    """Its callers hold `monitor.changed`."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._panic = ""
        self.agent: Agent | None = None
        self.is_open = False
        self.obstacle = ""
        """Why the guest can run no command, and what to do about it."""

    def hear(self, event: Event) -> None:
        # A guest that was paused already gives no second `pause`, and alerts have a rate limit.
        cause = {"pause": event.get("cause"), "alert": event.get("kind")}.get(event.type)
        if cause in ("full", "store-full"):
            self.obstacle = self.obstacle or _FULL
        elif cause in ("reset", "reset-withheld"):
            self._crash("the guest tried to reset the machine")
        elif event.type in ("boot", "checkpoint", "rollback", "commit"):
            self._move(event)

    def take_panic(self, reason: str) -> None:
        if self.is_open:
            self._panic = reason
            self._crash(reason)
        else:
            self._monitor.fail(MachineError(f"{reason}; --console FILE keeps its report"))

    def _crash(self, reason: str) -> None:
        self.obstacle = f"{reason}: `underwatch rollback` brings it back"
        if self.agent:
            self.agent.fail_all(self.obstacle)

    def _move(self, event: Event) -> None:
        self.is_open = event.get("depth", 0) > 0
        if self.agent:
            self.agent.is_in_interval = self.is_open
            if event.type == "rollback":
                self.agent.catch_up()
        if event.type in ("boot", "rollback"):
            self._panic = self.obstacle = ""
        elif self._panic:
            self.take_panic(self._panic)
        elif event.type == "commit" and self.obstacle == _FULL:
            self.obstacle = ""

"""Ends a machine in order, and in bounded time whatever its guest does."""

import time

from underwatch.emulator.assembly import Assembly
from underwatch.emulator.monitor import Monitor
from underwatch.emulator.observer import Observer
from underwatch.emulator.options import Plan
from underwatch.errors import MachineError, UnderwatchError
from underwatch.owner.owner import Owner

# In seconds. A machine that has used up its time may well be hung, and gets less.
PATIENCE, SHORT_PATIENCE = 60, 10
LONGEST_STEP = 600
LAST_WORDS = 0.5
STOPPED = "the machine has been stopped: start another"


class Shutdown:
    def __init__(
        self, plan: Plan, assembly: Assembly, monitor: Monitor, observer: Observer, owner: Owner
    ) -> None:
        self._plan, self._assembly = plan, assembly
        self._monitor, self._observer, self._owner = monitor, observer, owner
        self._patience = SHORT_PATIENCE if monitor.timed_out else PATIENCE
        self._limit = 2 * SHORT_PATIENCE if monitor.timed_out else LONGEST_STEP

    def run(self) -> None:
        self._monitor.limit_time(None)
        self._owner.close(STOPPED, self._patience)  # A paused guest would not power off.
        problems = self._collect()
        if self._monitor.failure:
            self._monitor.linger(lambda: False, LAST_WORDS)
        elif self._plan.has_agent and not self._observer.interval.obstacle:
            self._power_off()
        if self._observer.interval.is_open:
            self._observer.warn("a checkpoint was open, so the disks are as they were then")
        self._drain_link()
        for problem in problems[1:]:
            self._observer.warn(str(problem))
        if problems:
            raise problems[0]

    def _collect(self) -> list[UnderwatchError]:
        """One missing file does not cost the others."""
        problems: list[UnderwatchError] = []
        for source, target in self._plan.collections:
            if self._monitor.failure or self._observer.interval.obstacle:
                self._observer.warn(f"{source} was not collected, since the machine failed")
                continue
            try:
                self._assembly.transfer.collect(source, target, self._limit, self._observer.warn)
            except MachineError as error:
                problems.append(MachineError(f"{source} was not collected: {error}"))
            except UnderwatchError as error:
                problems.append(error)
        return problems

    def _power_off(self) -> None:
        """Waits on for as long as a slow link is still delivering its backlog."""
        monitor, observer = self._monitor, self._observer
        self._assembly.agent.power_off()
        deadline = time.monotonic() + self._limit
        news = None
        while news != observer.news and time.monotonic() < deadline:
            news = observer.news
            if monitor.linger(
                lambda: monitor.failure or observer.interval.obstacle, self._patience
            ):
                return
        observer.warn("the guest did not power off, so it was switched off")

    def _drain_link(self) -> None:
        """Events leave in order: once a heartbeat has come, so has all before it."""
        observer = self._observer
        if observer.watched and not observer.panicked:
            seen = observer.heartbeats
            self._monitor.linger(lambda: observer.heartbeats > seen, SHORT_PATIENCE)

"""Records an emulated machine's link, and pages its alerts."""

import threading
import time

from underwatch.emulator.hardware import Ending
from underwatch.emulator.monitor import Monitor
from underwatch.emulator.observer import Observer
from underwatch.emulator.options import Plan
from underwatch.emulator.process import EmulatorProcess
from underwatch.errors import MachineError
from underwatch.log import Event, Recorder
from underwatch.log.changes import missing_heartbeat
from underwatch.owner.owner import Owner
from underwatch.owner.recording import DEFAULT_SILENCE

POLL_INTERVAL = 0.1  # Seconds.
LAST_LOOK_PATIENCE = 2


class LinkRecording:
    """A busy emulator's second may last many of ours, so a silence needs a cause to be an alert."""

    def __init__(self, plan: Plan, monitor: Monitor, observer: Observer, owner: Owner) -> None:
        options = plan.options
        self._monitor, self._observer, self._owner = monitor, observer, owner
        self._pager = plan.pager
        self.recorder = Recorder(
            options.log or None,
            force=options.force,
            on_notice=observer.on_notice,
            analysis=owner.hunt,
            on_head=self._pager.head_taker,
            head_interval=options.head_interval,
        )
        self._pager.start(observer.warn)
        self._last: tuple[float, str] | None = None  # When the last event came, and its type.
        self._alerted: tuple[float, str] | None = None
        self._leaving = threading.Event()
        self._watcher: threading.Thread | None = None

    def feed(self, data: bytes) -> None:
        self._observer.on_link(data)
        if events := self.recorder.feed(data):
            self._last = time.monotonic(), events[-1].type
        self._owner.hear(events)
        self._publish(events)

    def watch(self, process: EmulatorProcess) -> None:
        self._watcher = threading.Thread(target=self._watch, args=[process], daemon=True)
        self._watcher.start()

    def stop_watching(self) -> None:
        """From now on the silence is our own doing."""
        if self._monitor.failure:  # If the emulator has died, that is about to be told.
            self._monitor.linger(lambda: False, POLL_INTERVAL)
        self._leaving.set()
        if self._watcher:
            self._watcher.join(LAST_LOOK_PATIENCE)

    def close(self) -> None:
        try:
            self._publish(self.recorder.close())
        finally:
            self._pager.close()

    def _publish(self, events: list[Event]) -> None:
        self._pager.hear(events)
        self._observer.on_events(events)

    def _watch(self, process: EmulatorProcess) -> None:
        is_last_look = False
        try:
            while not is_last_look:
                is_last_look = self._leaving.wait(POLL_INTERVAL)
                self.recorder.tend()
                last = self._last
                if last and last != self._alerted and (cause := self._cause(process, *last)):
                    self._alerted = last
                    self._publish(self.recorder.add(missing_heartbeat(f"no heartbeat: {cause}")))
        except Exception as error:  # A full disk, say, or a fault in the user's callback.
            self._monitor.fail(MachineError(f"cannot pass on the machine's output: {error}"))

    def _cause(self, process: EmulatorProcess, heard: float, type: str) -> str | None:
        if type == "panic":  # That is an alert already.
            return None
        if self._monitor.ending == Ending.STOPPED:
            return None if type == "shutdown" else "the emulator has died"
        if time.monotonic() - heard < DEFAULT_SILENCE:
            return None
        if self._observer.unwatched:
            return "the machine has booted unwatched"
        return "the emulator is suspended" if process.is_suspended else None

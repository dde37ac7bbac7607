"""Follows a machine's console and link: records them, and notices when it has failed."""

import re
from collections.abc import Callable
from typing import BinaryIO

from underwatch.emulator.interval import Interval
from underwatch.emulator.monitor import Monitor
from underwatch.emulator.transcript import Transcript
from underwatch.errors import MachineError
from underwatch.log import Event, Notice
from underwatch.log.history import History
from underwatch.text import printable

PERIODIC_EVENTS = ("heartbeat", "stats")
BACKTRACE_DEPTH = 8

START_ERROR = re.compile(r"(?:underwatch|platform): error: (.*)")
AGENT_ERROR = re.compile(r"underwatch-agent: (cannot .*)")
KERNEL_PANIC = re.compile(r"\[ *\d+\.\d+\] Kernel panic - not syncing: (.*)")


class Observer:
    def __init__(
        self,
        monitor: Monitor,
        on_event: Callable[[Event], object] | None,
        on_notice: Callable[[Notice], object] | None,
    ) -> None:
        self._monitor = monitor
        self._on_event = on_event
        self._on_notice = on_notice
        self._cause = ""
        self.console = Transcript()
        self.link = Transcript()
        self.history = History(monitor.changed)
        self.interval = Interval(monitor)
        self.heartbeats = 0
        self.news = 0
        """Counts the events that an idle machine would not send."""
        self.watched = False
        self.unwatched = False
        self.panicked = False
        self.guest_is_up = False
        """From then on the console is the guest's, and cannot speak for the loader."""

    def on_console(self, data: bytes, copy: BinaryIO | None = None) -> None:
        if copy:
            copy.write(data)
            copy.flush()
        with self._monitor.changed:
            for line in self.console.add(data):
                if not (self.watched or self.guest_is_up):
                    self._on_loader_line(line)
                self._on_guest_line(line)
            self._monitor.changed.notify_all()

    def on_link(self, data: bytes) -> None:
        with self._monitor.changed:
            self.link.add(data)

    def on_events(self, events: list[Event]) -> None:
        if self._on_event:
            for event in events:
                self._on_event(event)
        with self._monitor.changed:
            self.history.add(events)
            for event in events:
                self.interval.hear(event)
                self.watched |= event.type == "boot"
                self.heartbeats += event.type == "heartbeat"
                self.news += event.type not in PERIODIC_EVENTS
                if event.type == "panic":
                    self.panicked = True
                    self._fail(f"the hypervisor panicked: {_describe_panic(event)}")
            self._monitor.changed.notify_all()

    def on_notice(self, notice: Notice) -> None:
        if notice.kind == "loader":
            with self._monitor.changed:
                self._on_loader_line(notice.text)
        elif self._on_notice:
            self._on_notice(notice)

    def warn(self, text: str) -> None:
        self.on_notice(Notice("machine", text))

    def _on_loader_line(self, line: str) -> None:
        if found := START_ERROR.search(line):
            self._cause = found[1]
        if "platform: error: " in line:
            self._fail(f"the machine did not boot: {self._cause}")
        elif line.endswith("underwatch: halted"):
            self._fail(f"the hypervisor did not start: {self._cause}")
        elif line.endswith("underwatch: booting unwatched") and not self.unwatched:
            self.unwatched = True
            self.warn(f"booting unwatched: {printable(self._cause)}")

    def _on_guest_line(self, line: str) -> None:
        if found := AGENT_ERROR.search(line):
            self._fail(f"the guest failed: {found[1]}")
        elif found := KERNEL_PANIC.search(line):
            self.interval.take_panic(printable(f"the guest's kernel panicked: {found[1]}"))

    def _fail(self, reason: str) -> None:
        self._monitor.fail(MachineError(printable(reason)))


def _describe_panic(event: Event) -> str:
    frames = event.get("backtrace", [])[:BACKTRACE_DEPTH]
    names = " < ".join(frame["function"] or frame["offset"] for frame in frames)
    return f"{event.get('reason', 'a fault')} in {names}"

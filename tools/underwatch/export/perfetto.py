"""A trace for Perfetto: each boot is a group of tracks, and each event one packet of its type."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import BinaryIO

from underwatch.export.trace_packets import Phase, Trace
from underwatch.log.event import Event, unix_microseconds
from underwatch.text import printable

_NANOSECONDS = 10**9
_UNREPEATED = ("machine", "boot", "type")
_NAMED_BY = ("text", "kind", "probe", "exe")
_MAX_LIVE_SPACES = 20_000  # Where exits were lost, spaces only pile up.
_MAX_DISK_LANES = 32


def write(events: Iterable[Event], file: BinaryIO) -> int:
    trace, boot, count = Trace(file), None, 0
    for event in events:
        if boot is None or not boot.goes_on_with(event):
            if boot:
                boot.end()
            boot = _Boot(trace, event)
        boot.add(event)
        count += 1
    if boot:
        boot.end()
    return count


@dataclass
class _Space:
    start: Event
    lane: int
    name: str


class _Boot:
    """Its clock is the guest's, set so that its first event falls on that event's `wall`."""

    def __init__(self, trace: Trace, first: Event) -> None:
        self._last = first
        self._trace = trace
        self._group = trace.group(printable(f"{first.machine} (boot {first.boot})".lstrip()))
        wall = unix_microseconds(datetime.fromisoformat(first.wall)) * 1000
        self._origin = wall - _nanoseconds(first.time)
        self._tracks: dict[tuple[str, int], int] = {}
        self._spaces: dict[int, _Space] = {}
        self._free_lanes: list[int] = []
        self._lanes = 0
        self._disk_busy_until: list[int] = []
        self._checkpoints: dict[int, int] = {}
        self._heartbeat: Event | None = None

    def goes_on_with(self, event: Event) -> bool:
        """Two logs may both hold the same part of a boot."""
        return bool(event.boot == self._last.boot and event.seq >= self._last.seq)

    def add(self, event: Event) -> None:
        self._last = event
        space = self._spaces.get(event.get("space", 0))
        if event.type == "process.start" and "space" in event and not space:
            self._start(event)
        elif event.type == "process.exit" and space:
            self._begin(self._spaces.pop(event.space))
            self._emit(self._track("processes", space.lane), event, Phase.END)
            heapq.heappush(self._free_lanes, space.lane)
        elif event.type == "disk.io" and "duration" in event and self._add_request(event):
            pass
        else:
            name = next((event[field] for field in _NAMED_BY if event.get(field)), event.type)
            track = self._track("alerts" if "severity" in event else event.type)
            self._emit(track, event, Phase.INSTANT, str(name))
            if event.type == "process.exec" and space:
                space.name = f"{event.get('name')} (pid {event.get('pid')})"
            self._add_derived(event)

    def end(self) -> None:
        for space in self._spaces.values():
            self._begin(space)

    def _start(self, event: Event) -> None:
        """The slice is written once it has ended, since only then is its name sure."""
        if len(self._spaces) == _MAX_LIVE_SPACES:
            self._begin(self._spaces.pop(next(iter(self._spaces))))
        if not self._free_lanes:
            self._free_lanes.append(self._lanes)
            self._lanes += 1
        lane = heapq.heappop(self._free_lanes)
        self._spaces[event.space] = _Space(event, lane, f"space {event.space}")

    def _begin(self, space: _Space) -> None:
        self._emit(self._track("processes", space.lane), space.start, Phase.BEGIN, space.name)

    def _add_request(self, event: Event) -> bool:
        begin = self._time(event) - _nanoseconds(event.age)
        lanes = self._disk_busy_until
        lane = next((index for index, until in enumerate(lanes) if until <= begin), len(lanes))
        if lane == _MAX_DISK_LANES:
            return False
        lanes[lane : lane + 1] = [begin + _nanoseconds(event.duration)]
        track = self._track("disk", lane)
        self._emit(track, event, Phase.BEGIN, event.op, begin)
        self._trace.event(track, lanes[lane], Phase.END)
        return True

    def _add_derived(self, event: Event) -> None:
        now = self._time(event)
        if event.type in ("checkpoint", "rollback") and "number" in event:
            if event.type == "rollback" and (since := self._checkpoints.get(event.number)):
                track = self._track("rolled back")
                self._trace.event(track, since, Phase.BEGIN, f"undone to checkpoint {event.number}")
                self._trace.event(track, now, Phase.END)
            self._checkpoints[event.number] = now
        elif event.type == "commit":
            self._checkpoints.pop(event.get("number", 0), None)
        elif event.type == "heartbeat" and "exits" in event:
            last, self._heartbeat = self._heartbeat, event
            if last and event.time > last.time:
                rate = (event.exits - last.exits) / (event.time - last.time)
                track = self._track("exits a second", is_counter=True)
                self._trace.count(track, self._time(last), rate)

    def _emit(
        self, track: int, event: Event, phase: Phase, name: str = "", time: int | None = None
    ) -> None:
        arguments = {field: event[field] for field in event if field not in _UNREPEATED}
        if phase == Phase.END:  # Perfetto joins these to those of the beginning.
            arguments = {f"exit_{field}": value for field, value in arguments.items()}
        when = self._time(event) if time is None else time
        self._trace.event(track, when, phase, printable(name), event.type, arguments)

    def _time(self, event: Event) -> int:
        return self._origin + _nanoseconds(event.time)

    def _track(self, name: str, lane: int = 0, *, is_counter: bool = False) -> int:
        """Perfetto stacks the tracks that have one name."""
        if (name, lane) not in self._tracks:
            self._tracks[name, lane] = self._trace.track(self._group, name, is_counter=is_counter)
        return self._tracks[name, lane]


def _nanoseconds(seconds: float) -> int:
    return round(seconds * _NANOSECONDS)

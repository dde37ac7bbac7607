"""Writes what a link delivers to a log, and decodes it on the way."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import inf
from pathlib import Path
from typing import Any, Protocol, Self

from underwatch.errors import UnderwatchError
from underwatch.log import chain, notes
from underwatch.log.changes import Changes
from underwatch.log.decoder import Decoder
from underwatch.log.event import COMMON_FIELDS, Event, Notice, NoticeHandler, wall_text
from underwatch.log.logfile import LogFile
from underwatch.log.notes import Note
from underwatch.log.rotation import Rotation, check_way_is_clear
from underwatch.log.sealed import SealedLog, clock_note
from underwatch.log.symbols import has_backtrace, name_backtrace, names_key
from underwatch.log.wire import END, MAX_FRAME_SIZE
from underwatch.paths import AnyPath

DEFAULT_HEAD_INTERVAL = 300.0  # seconds
_CLOCK_INTERVAL = 0.02  # seconds: the precision of `wall`
_CLOCK_PATIENCE = 0.25  # how long a clock note waits for the end of a frame
_HOLD_TIME = 3.0  # how long events wait for a heartbeat to name their boot
_AFTER_FRAMES = re.compile(b"(?<=%s)" % re.escape(END))


class Analysis(Protocol):
    @property
    def is_awake(self) -> bool:
        """Whether any event could lead to a finding."""

    def hear(self, event: Event) -> list[Event]: ...


def check_head_interval(seconds: float) -> None:
    if not seconds > 0:
        raise UnderwatchError(f"--head-interval is {seconds:g}: give a number of seconds above 0")


class Recorder:
    """With no path it only decodes. `force` overwrites a file, and `append` continues a log.

    Each finding of `analysis` is recorded right after the event that led to it. `on_head` is told
    the chain's head each `head_interval`, and at each rotation and the close; it must not wait.
    Any thread may call it.
    """

    def __init__(
        self,
        path: AnyPath | None = None,
        *,
        force: bool = False,
        append: bool = False,
        on_notice: NoticeHandler | None = None,
        analysis: Analysis | None = None,
        rotation: Rotation | None = None,
        on_head: Callable[[dict[str, Any]], object] | None = None,
        head_interval: float = DEFAULT_HEAD_INTERVAL,
    ) -> None:
        self._analysis, self._on_notice = analysis, on_notice
        self._on_head, self._head_interval = on_head, head_interval
        self._lock = threading.RLock()
        self._notices: list[Notice] = []
        self._decoder = Decoder(self._notices.append)
        self._changes = Changes({})
        self._log: SealedLog | None = None
        self._last_byte = b""  # from the link
        self._unended = 0  # bytes from the link that may be the start of a frame
        self._clock_written = -inf
        self._nothing_held = self._head_told = time.monotonic()
        self.head: str | None = None
        """Stands for all that is sealed so far; `verify_log` takes it."""
        if path is not None:
            if force and rotation:  # Before the file is emptied.
                check_way_is_clear(Path(path).resolve(), 1)
            file = LogFile(Path(path), force=force, append=append)
            try:
                self._resume(file, rotation)
            except BaseException:
                file.close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def frames(self) -> int:
        """Grows with every intact frame. It is 0 until the log holds one."""
        return self._decoder.frames

    def feed(self, data: bytes) -> list[Event]:
        """Hands the bytes to the operating system, and returns the events that they complete."""
        with self._turn():
            data = notes.defuse(data, self._last_byte)
            events = [] if data else self._examine(b"")
            while data:
                size = self._make_room(data)
                piece, data = data[:size], data[size:]
                stamped = self._with_clock(piece)
                self._follow(piece)
                events += self._examine(stamped)
                self._tend()
            self._tend()
            return events

    def add(self, fields: Mapping[str, Any]) -> list[Event]:
        """Records an event that the host worked out, at the guest time of the last frame."""
        with self._turn():
            return self._add(fields)

    def note(self, kind: bytes, value: dict[str, Any]) -> None:
        """Records a note of a kind that the recorder has no use for itself."""
        if not re.fullmatch(b"[A-Za-z]", kind) or kind in notes.RESERVED:
            raise UnderwatchError(f"{kind!r} is no free kind of note: choose another letter")
        with self._turn():
            self._write_note(self._clock_note() + Note(kind, value).encode())

    def tend(self) -> None:
        """Seals what is due. `feed` does so too, so this is for a link that has fallen silent."""
        with self._turn():
            self._tend()

    def close(self) -> list[Event]:
        """Returns the events that were still waiting for their boot to be named."""
        with self._turn():
            try:
                if self._log:
                    self._log.close()
            finally:
                self._log = None
            return self._decoder.finish()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Notices come afterwards, so that a stalled terminal cannot keep the log from closing."""
        with self._lock:
            yield
            notices = self._notices.copy()
            self._notices.clear()
        if self._on_notice:
            for notice in notices:
                self._on_notice(notice)

    def _resume(self, file: LogFile, rotation: Rotation | None) -> None:
        def warn(text: str) -> None:
            self._notices.append(Notice("machine", text))

        log = self._log = SealedLog(file, rotation, self._decoder.feed, self._on_seal, warn)
        tail = log.resume()
        news = self._notices.copy()
        # The end of the log tells which boot was running, and how far its events had come.
        events = self._decoder.feed(tail)
        self._decoder.boots.release()
        self._notices[:] = news
        self._follow(notes.without_notes(tail))
        self._changes = Changes(log.state)
        if not self._changes.facts:  # The log is older than the notes that hold them.
            for event in events + self._decoder.boots.take():
                self._changes.hear(event)
            log.state |= self._changes.facts
        self._decoder.boots.take()
        self.head = str(log.head) if log.head else None
        log.seal_what_was_left()

    def _make_room(self, data: bytes) -> int:
        """Rotates if that is due, and returns how much of the data to record in one go."""
        room = inf
        if log := self._log:
            if not log.room and self._is_between_frames:
                log.rotate()
            room = log.room
        if room < len(data) and (end := data.find(END, max(0, int(room) - 1))) >= 0:
            return end + len(END)
        return data.rfind(END) + len(END) or len(data)

    def _follow(self, data: bytes) -> None:
        """No frame holds a line feed either."""
        boundary = max(data.rfind(END), data.rfind(b"\n"))
        self._unended = len(data) - boundary - 1 + (self._unended if boundary < 0 else 0)
        self._last_byte = data[-1:]

    @property
    def _is_between_frames(self) -> bool:
        """Endless noise must not put off rotation for ever."""
        return not 0 < self._unended <= 2 * MAX_FRAME_SIZE

    def _examine(self, data: bytes) -> list[Event]:
        analysis = self._analysis
        events: list[Event] = []
        for piece in _AFTER_FRAMES.split(data) if analysis and analysis.is_awake else [data]:
            heard = len(events)
            events += self._record(piece)
            while heard < len(events):
                for alert in self._changes.hear(events[heard]):
                    events += self._add(alert)
                for finding in analysis.hear(events[heard]) if analysis else ():
                    own = {name: finding[name] for name in finding if name not in COMMON_FIELDS}
                    events += self._add({"type": finding.type, **own})
                heard += 1
        if self._log:  # After the alerts, so that a crash may repeat one but cannot lose it.
            self._log.remember(self._changes.facts)
        return events

    def _add(self, fields: Mapping[str, Any]) -> list[Event]:
        note = Note(notes.EVENT, {**fields, "origin": "host"})
        events = self._record(self._clock_note() + note.encode())
        self._decoder.boots.release()
        return events + self._decoder.boots.take()

    def _record(self, data: bytes) -> list[Event]:
        if self._log:
            self._log.write(data)
        events = self._decoder.feed(data)
        boots, now = self._decoder.boots, time.monotonic()
        if not boots.holding or now - self._nothing_held > _HOLD_TIME:
            self._nothing_held = now
            boots.release()
            events += boots.take()
        for event in events:
            if has_backtrace(event):
                self._name(event)
        return events

    def _name(self, panic: Event) -> None:
        name_backtrace(panic, {})
        if "symbols" not in panic:
            self._write_note(Note(notes.NAMES, {names_key(panic): panic.backtrace}).encode())

    def _write_note(self, note: bytes) -> None:
        if self._log:
            self._log.write(note)
            self._decoder.feed(note)  # so that it counts offsets as the file does

    def _with_clock(self, data: bytes) -> bytes:
        """Puts the time between two frames if it can, where damage to it costs no event."""
        age = time.monotonic() - self._clock_written
        if age < _CLOCK_INTERVAL:
            return data
        if not self._unended or age > _CLOCK_PATIENCE:
            return self._clock_note() + data
        head, end, rest = data.partition(END)
        return head + end + self._clock_note() + rest if end else data

    def _clock_note(self) -> bytes:
        self._clock_written = time.monotonic()
        if self._log:
            self._log.start()
        return clock_note()

    def _tend(self) -> None:
        if self._log:
            self._log.tend(between_frames=self._is_between_frames)

    def _on_seal(self, cause: str) -> None:
        assert self._log
        self.head, now = str(self._log.head), time.monotonic()
        is_due = cause != chain.TIME or now - self._head_told >= self._head_interval
        if self._on_head and is_due:
            self._head_told = now
            self._log.sync()  # Or a power cut could take what a head elsewhere vouches for.
            state, wall = self._log.state, wall_text(time.time_ns() // 1000)
            place = {"machine": state.get("machine", ""), "wall": wall, "segment": state["segment"]}
            self._on_head({"type": "head", "head": self.head, "cause": cause, **place})

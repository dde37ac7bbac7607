"""Writes what a link delivers to a log, and decodes it on the way."""

import re
import time
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, Self

from underwatch.log import notes
from underwatch.log.decoder import Decoder
from underwatch.log.event import COMMON_FIELDS, Event, Notice, NoticeHandler
from underwatch.log.logfile import LogFile
from underwatch.log.notes import Note
from underwatch.log.symbols import has_backtrace, name_backtrace, names_key
from underwatch.log.wire import END
from underwatch.version import __version__

_CLOCK_INTERVAL = 0.02  # seconds: the precision of `wall`
_CLOCK_PATIENCE = 0.25  # how long a clock note waits for the end of a frame
_HOLD_TIME = 3.0  # how long events wait for a heartbeat to name their boot
_AFTER_FRAMES = re.compile(b"(?<=%s)" % re.escape(END))


class Analysis(Protocol):
    @property
    def is_awake(self) -> bool:
        """Whether any event could lead to a finding."""

    def hear(self, event: Event) -> list[Event]: ...


class Recorder:
    """With no path it only decodes. `force` overwrites a file, and `append` continues a log.

    Each finding of `analysis` is recorded right after the event that led to it.
    """

    def __init__(
        self,
        path: str | PathLike[str] | None = None,
        *,
        force: bool = False,
        append: bool = False,
        on_notice: NoticeHandler | None = None,
        analysis: Analysis | None = None,
    ) -> None:
        self._analysis = analysis
        self._on_notice: NoticeHandler | None = None
        self._decoder = Decoder(self._notify)
        self._file = None if path is None else LogFile(Path(path), force=force, append=append)
        self._started = False
        self._between_frames = True
        self._clock_written = float("-inf")
        self._nothing_held = time.monotonic()
        if self._file:
            # The end of the log tells which boot was running, and how far its events had come.
            self._decoder.feed(self._file.tail())
            self._decoder.boots.release()
            self._decoder.boots.take()
        self._on_notice = on_notice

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
        data = self._with_clock(data) if data else b""
        if not (analysis := self._analysis):
            return self._record(data)
        events: list[Event] = []
        for piece in _AFTER_FRAMES.split(data) if analysis.is_awake else [data]:
            heard = len(events)
            events += self._record(piece)
            while heard < len(events):
                for finding in analysis.hear(events[heard]):
                    own = {name: finding[name] for name in finding if name not in COMMON_FIELDS}
                    events += self.add({"type": finding.type, **own})
                heard += 1
        return events

    def add(self, fields: Mapping[str, Any]) -> list[Event]:
        """Records an event that the host worked out, at the guest time of the last frame."""
        note = Note(notes.EVENT, {**fields, "origin": "host"})
        events = self._record(self._clock_note() + note.encode())
        self._decoder.boots.release()
        return events + self._decoder.boots.take()

    def close(self) -> list[Event]:
        """Returns the events that were still waiting for their boot to be named."""
        file, self._file = self._file, None
        if file:
            file.close()
        return self._decoder.finish()

    def _record(self, data: bytes) -> list[Event]:
        if self._file:
            self._file.write(data)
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
        if "symbols" not in panic and self._file:
            note = Note(notes.NAMES, {names_key(panic): panic.backtrace}).encode()
            self._file.write(note)
            self._decoder.feed(note)  # so that it counts offsets as the file does

    def _with_clock(self, data: bytes) -> bytes:
        """Puts the time between two frames if it can, where damage to it costs no event."""
        age = time.monotonic() - self._clock_written
        between_frames, self._between_frames = self._between_frames, data.endswith(END)
        if age < _CLOCK_INTERVAL:
            return data
        if between_frames or age > _CLOCK_PATIENCE:
            return self._clock_note() + data
        head, end, rest = data.partition(END)
        return head + end + self._clock_note() + rest if end else data

    def _clock_note(self) -> bytes:
        self._clock_written = time.monotonic()
        note = Note(notes.CLOCK, time.time_ns() // 1000).encode()
        if self._started:
            return note
        # Not before there is something to record: a run that fails early leaves no log in the way.
        self._started = True
        return Note(notes.START, {"recorder": f"underwatch {__version__}"}).encode() + note

    def _notify(self, notice: Notice) -> None:
        if self._on_notice:
            self._on_notice(notice)

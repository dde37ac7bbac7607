"""Turns a stream, recorded or bare, into events and notices."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from underwatch.log import notes
from underwatch.log.boots import Boot, Boots
from underwatch.log.event import Event, Notice, NoticeHandler, counted, wall_text
from underwatch.log.frame import Frame
from underwatch.log.scanner import LoaderLine, Piece, Scanner, Skipped
from underwatch.log.schema import schema
from underwatch.log.wire import MalformedError

_NOT_TEXT = re.compile(rb"[^ -~\b\t\r\n\x1b]")


@dataclass
class _Gap:
    """The bytes skipped since the last frame."""

    offset: int
    size: int = 0
    is_text: bool = True
    has_lines: bool = False


class Decoder:
    def __init__(self, on_notice: NoticeHandler) -> None:
        self.boots = Boots(on_notice)
        self.frames = 0
        self.is_recording = False
        self.saved_names: dict[str, Any] = {}  # of backtraces; see symbols.py
        self._on_notice = on_notice
        self._schema = schema()
        self._scanner = Scanner()
        self.clock: int | None = None  # of the last note, in Unix microseconds
        self._wall: str | None = None
        self._gap: _Gap | None = None
        self._said: set[str] = set()

    @property
    def is_log(self) -> bool:
        return self.is_recording or self.frames > 0

    def feed(self, data: bytes) -> list[Event]:
        self._take(self._scanner.feed(data))
        return self.boots.take()

    @property
    def steady_boot(self) -> Boot | None:
        """If there is one, another reader may take its next intact frames, and `pass_over` them."""
        is_steady = self._scanner.is_between_frames and not self._gap
        return self.boots.settled if is_steady else None

    def pass_over(self, size: int, frames: int, clock: int | None) -> None:
        self._scanner.pass_over(size)
        self.frames += frames
        if clock is not None and clock != self.clock:
            self._set_clock(clock)

    def end_file(self) -> None:
        """The boot may go on in the recording's next file."""
        self._take(self._scanner.finish())
        if self.is_log:
            self._close_gap("at the end", between_boots=True)
        self._scanner = Scanner()

    def finish(self) -> list[Event]:
        self.end_file()
        self.boots.end_boot()
        return self.boots.take()

    def _set_clock(self, clock: int) -> None:
        self.clock, self._wall = clock, wall_text(clock)

    def _take(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            if isinstance(piece, Frame):
                self._take_frame(piece)
            elif isinstance(piece, Skipped):
                self._skip(piece)
            elif isinstance(piece, LoaderLine):
                if self._gap:
                    self._gap.has_lines = True
                self._on_notice(Notice("loader", piece.text))
            else:
                self._take_note(piece)

    def _take_frame(self, frame: Frame) -> None:
        self.frames += 1
        if self._gap:
            self._close_gap(f"before seq {frame.seq}", between_boots=frame.seq == 0)
        self.boots.follow(frame)
        if frame.identity and frame.identity.version > self._schema.version:
            self._say_once(
                f"the log has format version {frame.identity.version}, and this release knows "
                f"{self._schema.version}: newer events and fields are skipped; upgrade to see them"
            )
        event_type = self._schema.types.get(frame.type_id)
        if event_type is None:
            self._say_once(f"skipped events of unknown type {frame.type_id}: upgrade to see them")
            return
        event = self.boots.new_event(event_type.name, frame.cpu, self._wall)
        try:
            event_type.read_fields(frame.fields, event)
        except MalformedError:
            self._on_notice(Notice("damage", f"skipped the malformed event at seq {frame.seq}"))
        else:
            self.boots.add(event)

    def _take_note(self, note: notes.Note) -> None:
        if not self.is_recording:
            self._close_gap("before the recording", between_boots=False)
            self.is_recording = True
        if note.kind == notes.CLOCK:
            self._set_clock(note.value)
        elif note.kind == notes.EVENT:
            event = self.boots.new_event(str(note.value.get("type")), 0, self._wall)
            event.update({name: value for name, value in note.value.items() if name not in event})
            self.boots.add(event)
        elif note.kind == notes.NAMES:
            self.saved_names.update(note.value)

    def _skip(self, skipped: Skipped) -> None:
        gap = self._gap = self._gap or _Gap(skipped.offset)
        gap.size += len(skipped.data)
        gap.is_text = gap.is_text and not _NOT_TEXT.search(skipped.data)
        gap.has_lines = gap.has_lines or b"\n" in skipped.data

    def _close_gap(self, place: str, *, between_boots: bool) -> None:
        gap, self._gap = self._gap, None
        if gap is None:
            return
        is_text = gap.is_text and gap.has_lines
        # Firmware prints on every serial port until the hypervisor takes this one.
        if is_text and between_boots and self.is_recording:
            return
        size = counted(gap.size, "byte")
        what = "text" if is_text else "noise or damaged events"
        self._on_notice(Notice("damage", f"skipped {size} of {what} {place} (offset {gap.offset})"))

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._on_notice(Notice("format", text))

"""Splits a stream into frames, the recorder's notes, the loader's lines and everything else."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from underwatch.log.frame import Frame, parse_frame, trailing_frame
from underwatch.log.notes import MARKER, Note, parse_note
from underwatch.log.wire import END, MAX_FRAME_SIZE, REPLY, unseal

LOADER_LINE = re.compile(rb"(underwatch: [ -~]{1,1000})\r*\n")
_MAX_PENDING = 4 * MAX_FRAME_SIZE  # a note can be longer than a frame


class LoaderLine(NamedTuple):
    text: str


class Skipped(NamedTuple):
    offset: int
    data: bytes


Piece = Frame | Note | LoaderLine | Skipped


class Scanner:
    def __init__(self) -> None:
        self._pending = b""
        self._offset = 0  # of the byte after those pending

    @property
    def is_between_frames(self) -> bool:
        return not self._pending

    def pass_over(self, size: int) -> None:
        self._offset += size

    def feed(self, data: bytes) -> Iterator[Piece]:
        *ended, rest = data.split(END)
        for part in ended:
            self._offset += len(part) + len(END)
            chunk, self._pending = self._pending + part, b""
            if frame := parse_frame(chunk):
                yield frame
            else:
                yield from self._search(chunk)
        self._offset += len(rest)
        self._pending += rest
        yield from self._take_lines(self._offset)

    def finish(self) -> Iterator[Piece]:
        if self._pending:
            yield Skipped(self._offset - len(self._pending), self._pending)
            self._pending = b""

    def _search(self, chunk: bytes) -> Iterator[Piece]:
        """Finds the note or the frame at the end of a chunk that starts with something else."""
        end = self._offset - len(END)
        marker = chunk.rfind(MARKER)
        if marker >= 0 and (note := parse_note(chunk[marker:])):
            # A note may fall in the middle of a frame or a line, which then goes on after it.
            self._pending = chunk[:marker]
            yield from self._take_lines(end - len(chunk) + marker)
            yield note
            return
        self._pending = chunk
        yield from self._take_lines(end)
        tail, self._pending = self._pending, b""
        head, is_reply, reply = tail.rpartition(REPLY)
        if is_reply and unseal(reply, REPLY):  # A bare capture holds the answers to orders too.
            if head:
                yield Skipped(end - len(tail), head)
        elif found := trailing_frame(tail):
            start, frame = found
            if start:
                yield Skipped(end - len(tail), tail[:start])
            yield frame
        else:
            yield Skipped(end - len(tail), tail + END)

    def _take_lines(self, end: int) -> Iterator[Piece]:
        """Takes from the pending bytes, which reach to offset `end`, what can start no frame."""
        pending = self._pending
        size = max(pending.rfind(b"\n") + 1, len(pending) - _MAX_PENDING)
        if size == 0:
            return
        self._pending = pending[size:]
        offset, at = end - len(pending), 0
        for line in LOADER_LINE.finditer(pending, 0, size):
            if line.start() > at:
                yield Skipped(offset + at, pending[at : line.start()])
            yield LoaderLine(line[1].decode())
            at = line.end()
        if size > at:
            yield Skipped(offset + at, pending[at:size])

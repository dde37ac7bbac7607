"""Reads logs while they grow."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from underwatch.log.event import Event, Notice, NoticeHandler
from underwatch.log.reading import Reading, place_in, place_of
from underwatch.log.rotation import full_segments
from underwatch.log.source import is_plain_file

_POLL_INTERVAL = 0.1  # seconds
_START_SIZE = 1024


def follow(recordings: list[list[Path]], on_notice: NoticeHandler, size: int) -> Iterator[Event]:
    """Ends only if no file can grow, as a pipe or a compressed one cannot."""
    with ExitStack() as stack:
        tails = []
        for files in recordings:
            reading = Reading(on_notice)
            if not is_plain_file(files[-1]):
                for batch in reading.batches(files, size):
                    yield from batch
                continue
            tails.append(stack.enter_context(closing(_Tail(files[-1], reading, on_notice, size))))
            for batch in reading.read(files[:-1], size):
                yield from batch
        while tails:
            for tail in tails:
                for batch in tail.news():
                    yield from batch
            time.sleep(_POLL_INTERVAL)


class _Tail:
    def __init__(self, path: Path, reading: Reading, on_notice: NoticeHandler, size: int) -> None:
        self._path, self._reading, self._on_notice, self._size = path, reading, on_notice, size
        self._file = path.open("rb", buffering=0)
        self._start = b""

    def close(self) -> None:
        self._file.close()

    def news(self) -> Iterator[list[Event]]:
        has_moved, is_drained = False, False
        while not is_drained:
            if not self._first_bytes().startswith(self._start):
                self._on_notice(Notice("link", f"{self._path} was overwritten: reading it anew"))
                self._file.seek(0)
                self._start = b""
                yield self._begin_anew()
            # Asked before the last read, since the recorder may write until it renames the file.
            has_moved = self._has_moved()
            block = self._file.read(self._size)
            self._start, is_drained = (self._start + block)[:_START_SIZE], not block
            self._reading.path = self._path
            yield self._reading.take(block)
        if has_moved:
            yield from self._move_on()

    def _first_bytes(self) -> bytes:
        return os.pread(self._file.fileno(), _START_SIZE, 0)

    def _has_moved(self) -> bool:
        try:
            current = self._path.stat()
        except FileNotFoundError:
            return False
        return current.st_size > 0 and not os.path.samestat(current, os.fstat(self._file.fileno()))

    def _move_on(self) -> Iterator[list[Event]]:
        name, last = place_in(self._start)
        with suppress(FileNotFoundError):  # It is being rotated again.
            newer = self._path.open("rb", buffering=0)
            self._file.close()
            self._file, self._start = newer, b""
            new_name, current = place_in(self._first_bytes())
            if name is None or name != new_name:
                yield self._begin_anew()
                return
            self._reading.decoder.end_file()
            yield from self._reading.read(self._missed(name, range(last + 1, current)), self._size)

    def _missed(self, name: str, numbers: range) -> list[Path]:
        """The files that were begun and rotated away since the last look."""
        if not numbers:
            return []
        full = full_segments(self._path)
        return [path for at, path in full if at in numbers and place_of(path) == (name, at)]

    def _begin_anew(self) -> list[Event]:
        ended, self._reading = self._reading, Reading(self._on_notice)
        return ended.finish()

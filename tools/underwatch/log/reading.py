"""One recording as it is read: its files pass in turn through one decoder."""

import os
from collections.abc import Callable, Iterable, Iterator
from io import BufferedReader
from os import PathLike
from pathlib import Path

from underwatch.errors import UnderwatchError
from underwatch.log import notes
from underwatch.log.decoder import Decoder
from underwatch.log.event import Event, Notice, NoticeHandler
from underwatch.log.source import BrokenArchiveError, open_log
from underwatch.log.symbols import has_backtrace, name_backtrace
from underwatch.log.wire import END
from underwatch.paths import AnyPath

# Each false end byte costs a search for a frame. Random data has this many in 8 MiB.
_MAX_FALSE_ENDS = 32768
_LOADER_BANNER = "underwatch: version "

LogPath = AnyPath
LogPaths = LogPath | Iterable[LogPath]


def log_files(paths: LogPaths) -> list[Path]:
    files = [Path(paths)] if isinstance(paths, str | PathLike) else [Path(path) for path in paths]
    for path in files:
        if path.is_dir():
            raise UnderwatchError(f"{path} is a folder: name the logs in it")
        if not path.exists():
            raise UnderwatchError(f"{path} does not exist: name a file that --log wrote")
    return files


def recordings(files: list[Path]) -> list[list[Path]]:
    """In the order given, but with the files of a rotated recording together and in theirs."""
    found: list[dict[int, Path]] = []
    by_name: dict[str, dict[int, Path]] = {}
    for path in files:
        name, segment = place_of(path) if len(files) > 1 else (None, 0)
        if name is not None and name in by_name and segment not in by_name[name]:
            by_name[name][segment] = path
            continue
        found.append({segment: path})
        if name is not None:
            by_name[name] = found[-1]
    return [[segments[number] for number in sorted(segments)] for segments in found]


def place_of(path: Path) -> tuple[str | None, int]:
    """The recording to which a file belongs, and its number in that."""
    if not path.is_file():  # A pipe can be read only once.
        return None, 0
    with open_log(path) as file:
        try:
            return place_in(file.peek(1))
        except BrokenArchiveError:
            return None, 0


def place_in(start: bytes) -> tuple[str | None, int]:
    note = notes.parse_note(start.partition(END)[0])
    if note and note.kind == notes.START:
        name, segment = note.value.get("recording"), note.value.get("segment")
        if isinstance(name, str) and isinstance(segment, int):
            return name, segment
    return None, 0


class Reading:
    """`feed` may be replaced by something that takes a part of the decoder's work."""

    def __init__(self, on_notice: NoticeHandler) -> None:
        self.decoder = Decoder(self._notify)
        self.feed: Callable[[bytes], list[Event]] = self.decoder.feed
        self.path = Path(os.devnull)
        self._on_notice = on_notice
        self._loader_failed = False
        self._false_ends = 0
        self._waiting: list[Event] = []

    def batches(self, files: list[Path], block_size: int) -> Iterator[list[Event]]:
        """Of a whole recording."""
        yield from self.read(files, block_size)
        yield self.finish()

    def read(self, files: list[Path], block_size: int) -> Iterator[list[Event]]:
        for self.path in files:
            with open_log(self.path) as file:
                for block in self._blocks(file, block_size):
                    yield self.take(block)
            self.decoder.end_file()

    def take(self, block: bytes) -> list[Event]:
        events = self.feed(block)
        ready = self.waiting()
        if not self.decoder.is_log:
            self._false_ends += block.count(END)
            if self._false_ends >= _MAX_FALSE_ENDS:
                self._check_is_log()
        # The recorder writes a panic's names after it, so they may be in the next block.
        self._waiting = events if any(map(has_backtrace, events)) else []
        return ready if self._waiting else ready + events

    def waiting(self) -> list[Event]:
        events, self._waiting = self._waiting, []
        return self._named(events)

    def finish(self) -> list[Event]:
        return self.waiting() + self._named(self.decoder.finish())

    def _named(self, events: list[Event]) -> list[Event]:
        for event in filter(has_backtrace, events):
            name_backtrace(event, self.decoder.saved_names)
        return events

    def _blocks(self, file: BufferedReader, size: int) -> Iterator[bytes]:
        try:
            if not file.peek(1):
                self._notify(Notice("damage", "the file is empty: nothing was recorded"))
                return
            yield from iter(lambda: file.read1(size), b"")
        except BrokenArchiveError as error:
            if not self.decoder.is_log:
                raise
            self._on_notice(Notice("damage", f"{error}, and was read up to there"))
        except OSError as error:
            raise UnderwatchError(f"cannot read {self.path}: {error.strerror}") from error
        self._check_is_log()

    def _check_is_log(self) -> None:
        if not self.decoder.is_log and not self._loader_failed:
            raise UnderwatchError(
                f"{self.path} is not an Underwatch log: name a file that --log wrote, "
                "or a capture of the port at the right speed"
            )

    def _notify(self, notice: Notice) -> None:
        text = notice.text
        if notice.kind == "loader":
            self._loader_failed |= text.startswith("underwatch: error: ")
            if text.startswith(_LOADER_BANNER) or not (self._loader_failed or self.decoder.is_log):
                return
            text = f"the loader said: {text.removeprefix('underwatch: ')}"
        self._on_notice(Notice(notice.kind, f"{self.path}: {text}"))

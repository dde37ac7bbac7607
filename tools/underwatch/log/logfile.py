"""A log that is open for writing: locked, unbuffered, and never overwritten by accident."""

import errno
import fcntl
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import TypeVar

from underwatch.errors import UnderwatchError
from underwatch.log.chain import LONGEST_NOTE
from underwatch.log.decoder import Decoder
from underwatch.log.notes import MARKER
from underwatch.log.wire import END

SAMPLE_SIZE = 256 * 1024
_LOCK_TRIES, _LOCK_PAUSE = 5, 0.02  # `is_being_recorded` holds the lock for an instant.

T = TypeVar("T")


class LogFile:
    def __init__(self, path: Path, *, force: bool, append: bool) -> None:
        self._name = path
        self.path = Path(os.path.realpath(path))
        self._successor = self.path.with_name(f".{self.path.name}.next")
        try:
            self._file = path.open("a+b", buffering=0)
        except OSError as error:
            raise self._failure(error, "choose another file") from error
        try:
            self.is_regular = stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
            if self.is_regular:
                self._claim(force=force, append=append)
            self.size = self._size() if self.is_regular else 0
        except BaseException:
            self._file.close()
            raise

    def read(self, offset: int, size: int = SAMPLE_SIZE) -> bytes:
        return os.pread(self._file.fileno(), size, offset) if self.is_regular else b""

    def tail(self) -> bytes:
        return self.read(max(0, self.size - SAMPLE_SIZE))

    def blocks(self, start: int) -> Iterator[bytes]:
        return (self.read(offset) for offset in range(start, self.size, SAMPLE_SIZE))

    def last_note(self, kinds: bytes, parse: Callable[[bytes], T | None]) -> tuple[T, int] | None:
        """The last note of these kinds that `parse` takes, and the offset after it."""
        pattern = re.compile(b"(?=(%s[%s][^%s]*%s))" % (MARKER, kinds, END, END))
        for end in range(self.size, 0, -SAMPLE_SIZE):
            start = max(0, end - SAMPLE_SIZE)
            block = self.read(start, end - start + LONGEST_NOTE)
            if (first := block.find(MARKER)) < 0:
                continue
            for found in reversed(list(pattern.finditer(block, first))):
                if value := parse(found[1]):
                    return value, start + found.end(1)
        return None

    def write(self, data: bytes) -> None:
        try:
            _write_all(self._file, data)
        except OSError as error:
            raise self._failure(error, "make room, or choose another file") from error
        self.size += len(data)

    def sync(self) -> None:
        try:
            if self.is_regular:
                os.fsync(self._file.fileno())
        except OSError as error:
            raise self._failure(error, "make room, or choose another file") from error

    def rotate(self, name: Path, opening: bytes) -> None:
        """Renames the file, and goes on in a new one. After an `OSError` nothing has changed.

        The new file is whole before the old one moves, so a crash leaves one of them to continue.
        """
        if os.path.lexists(name):
            raise FileExistsError(errno.EEXIST, f"{name.name} exists")
        self._successor.unlink(missing_ok=True)
        successor = self._successor.open("a+b", buffering=0)
        try:
            self._lock(successor)
            with suppress(PermissionError):  # FAT has no modes.
                os.fchmod(successor.fileno(), stat.S_IMODE(os.fstat(self._file.fileno()).st_mode))
            _write_all(successor, opening)
            os.fsync(successor.fileno())
            self.path.rename(name)
            try:
                self._successor.rename(self.path)
            except OSError:
                name.rename(self.path)
                raise
        except OSError:
            successor.close()
            self._successor.unlink(missing_ok=True)
            raise
        self._file.close()
        self._file, self.size = successor, len(opening)
        _sync_folder(self.path.parent)

    def close(self) -> None:
        with self._file:
            self.sync()

    def _claim(self, *, force: bool, append: bool) -> None:
        self._lock(self._file)
        if append and not force and self._size() == 0:
            self._finish_rotation()
        if not _is_called(self._file, self._name):  # Its recorder has just rotated it.
            raise self._taken()
        if force:
            self._file.truncate(0)
        elif self._size() > 0 and not (append and is_log(self.read(0))):
            problem = "is not an Underwatch log" if append else "exists"
            raise UnderwatchError(
                f"{self._name} {problem}: choose another file, or overwrite it with --force"
            )

    def _finish_rotation(self) -> None:
        try:
            descriptor = os.open(self._successor, os.O_RDWR | os.O_APPEND)
        except FileNotFoundError:
            return
        with self._file:
            self._file = FileIO(descriptor, "a+")
            self._lock(self._file)
            self._successor.rename(self.path)

    def _lock(self, file: FileIO) -> None:
        for _ in range(_LOCK_TRIES):
            with suppress(BlockingIOError):
                return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(_LOCK_PAUSE)
        raise self._taken()

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _taken(self) -> UnderwatchError:
        return UnderwatchError(
            f"another program is recording to {self._name}: stop it, or choose another file"
        )

    def _failure(self, error: OSError, remedy: str) -> UnderwatchError:
        return UnderwatchError(f"cannot write the log {self._name} ({error.strerror}): {remedy}")


def is_log(start: bytes) -> bool:
    """Whether a file that begins with these bytes is one."""
    decoder = Decoder(lambda _: None)
    decoder.feed(start)
    return decoder.is_log


def is_being_recorded(path: Path) -> bool:
    try:
        if path.is_file():
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _is_called(file: FileIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def _write_all(file: FileIO, data: bytes) -> None:
    while data:
        data = data[file.write(data) :]


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Not every file system can.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

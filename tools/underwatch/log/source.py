"""The bytes of a log, which may be compressed, or come through a pipe."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import zstandard

from underwatch.errors import UnderwatchError
from underwatch.paths import AnyPath

ZIP_MAGIC = b"PK\x03\x04"
_UNPACKERS: dict[bytes, Callable[[io.BufferedReader], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    b"BZh": bz2.open,
    b"\x28\xb5\x2f\xfd": lambda file: zstandard.ZstdDecompressor().stream_reader(
        file, read_across_frames=True
    ),
}
_UNPACKING_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, zstandard.ZstdError)


class BrokenArchiveError(UnderwatchError):
    """What was read before this came is intact, as far as its own checksums tell."""


class _Unpacked(io.RawIOBase):
    def __init__(self, path: Path, stream: Any) -> None:
        self._path, self._stream = path, stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._stream.readinto1(buffer))
        except _UNPACKING_ERRORS:
            raise BrokenArchiveError(
                f"{self._path}: its compressed data is damaged or cut short"
            ) from None


@contextmanager
def open_log(log: AnyPath) -> Iterator[io.BufferedReader]:
    """Unpacks gzip, xz, bzip2 and Zstandard, whatever the file is called."""
    path = Path(log)
    try:
        file = path.open("rb")
    except OSError as error:
        raise UnderwatchError(f"cannot read {path}: {error.strerror}") from error
    with file:
        start = file.peek(1)
        if start.startswith(ZIP_MAGIC):
            raise UnderwatchError(f"{path} is a compressed archive: unpack it, and name the log")
        for magic, unpacker in _UNPACKERS.items():
            if start.startswith(magic):
                with unpacker(file) as stream:
                    yield io.BufferedReader(_Unpacked(path, stream))
                return
        yield file


def is_plain_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with open_log(path) as file:
        return not isinstance(file.raw, _Unpacked)

"""The container: ZIP, or tar if its name asks for that."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Literal

from underwatch.errors import UnderwatchError
from underwatch.log.source import ZIP_MAGIC, open_log

SUMS = "SHA256SUMS"
READ_ERRORS = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(EOFError, OSError, ValueError, NotImplementedError, RuntimeError),
)
_TAR_MODES: dict[str, Literal["w", "w:gz", "w:xz"]] = {
    ".tar": "w",
    ".tar.gz": "w:gz",
    ".tgz": "w:gz",
    ".tar.xz": "w:xz",
}
_PLAIN_FILE = 0o644  # What came from the guest must not run at a click.


def pack(members: Mapping[str, Path], path: Path, name: str) -> None:
    mode = next((mode for end, mode in _TAR_MODES.items() if name.lower().endswith(end)), None)
    if mode:
        with tarfile.open(path, mode) as tar:
            for member, source in members.items():
                info = tarfile.TarInfo(member)
                info.size, info.mtime = source.stat().st_size, int(source.stat().st_mtime)
                info.mode = _PLAIN_FILE
                with source.open("rb") as file:
                    tar.addfile(info, file)
        return
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for member, source in members.items():
            archive.write(source, member)


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(ZIP_MAGIC)) == ZIP_MAGIC


def is_bundle(path: Path) -> bool:
    """Whether it is an archive at all, and not a log."""
    with suppress(OSError, UnderwatchError):
        if path.is_file():
            if _is_zip(path):
                return True
            with open_log(path) as file:
                return file.read(tarfile.BLOCKSIZE)[257:262] == b"ustar"
    return False


def members(path: Path) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Each name with its content, which a link or a device does not have. Folders are left out."""
    if _is_zip(path):
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                if not entry.is_dir():
                    with archive.open(entry) as file:
                        yield entry.filename, file
        return
    with tarfile.open(path) as tar:
        for info in tar:
            if not info.isdir():
                yield info.name.removeprefix("./"), tar.extractfile(info) if info.isreg() else None

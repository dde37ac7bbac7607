"""Takes files out of the running guest.

A serial port is slow to emulate, so the guest writes them raw onto a spare partition, and the host
reads that from the disk's image. The guest chooses every byte there, names and links included.
"""

import io
import os
import re
import shutil
import stat
import tarfile
import threading
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from underwatch.emulator.agent import Agent
from underwatch.errors import UnderwatchError
from underwatch.gpt import Extent
from underwatch.text import printable

# Prints the mode and the number of bytes. The last close of the partition flushes it.
SEND_SCRIPT = """
set -e
mode=$(stat -L -c %f -- "$1")
exec 3> "$2"
if [ -d "$1" ]; then tar -C "$1" -cf - .; else cat -- "$1"; fi >&3
read _ size < /proc/$$/fdinfo/3
echo $mode $size
"""
MAX_READ = 1 << 20
MAX_MEMBERS = 500_000
SAFE_MODE_BITS = 0o755


class _Window(io.RawIOBase):
    """A part of the disk's image, as a file."""

    def __init__(self, disk: BinaryIO, extent: Extent) -> None:
        self._disk, self._extent, self._position = disk, extent, 0

    def read(self, size: int = -1) -> bytes:
        if not 0 <= size <= MAX_READ:  # tarfile would read a name of any length that it is told.
            raise ValueError("an oversized header")
        size = max(0, min(size, self._extent.size - self._position))
        data = os.pread(self._disk.fileno(), size, self._extent.offset + self._position)
        self._position += len(data)
        return data

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        if whence != os.SEEK_SET or position < 0:
            raise ValueError("a negative size")
        self._position = position
        return position

    def tell(self) -> int:
        return self._position


class Transfer:
    def __init__(self, agent: Agent, disk: BinaryIO, partition: Extent, device: str) -> None:
        """`device` is the guest's name for the partition."""
        self.on_collected: Callable[[dict[str, Path]], object] = lambda files: None
        """Takes the guest's paths, and where each file now is."""
        self._agent, self._disk, self._partition = agent, disk, partition
        self._device = device
        self._busy = threading.Lock()

    def read_file(self, source: str, timeout: float | None) -> bytes:
        with self._busy:
            mode, window = self._send(source, timeout)
            if stat.S_ISDIR(mode):
                raise UnderwatchError(f"{source} is a folder in the guest: use collect()")
            return b"".join(iter(lambda: window.read(MAX_READ), b""))

    def collect(
        self, source: str, target: str, timeout: float | None, warn: Callable[[str], object]
    ) -> None:
        """A folder's content goes to `target`. So does a file, or into it if that is a folder."""
        place = Path(target).expanduser()
        with self._busy:
            mode, window = self._send(source, timeout)
            try:
                if stat.S_ISDIR(mode):
                    names = unpack(window, place, warn)
                    self.on_collected({str(source / name): place / name for name in names})
                    return
                if target.endswith("/") or place.is_dir():
                    place /= PurePosixPath(source).name
                    place.unlink(missing_ok=True)
                place.parent.mkdir(parents=True, exist_ok=True)
                with _create(place, mode) as file:
                    shutil.copyfileobj(window, file)
                self.on_collected({source: place})
            except (OSError, ValueError, OverflowError, RecursionError, tarfile.TarError) as error:
                raise UnderwatchError(
                    f"cannot collect {source} into {target}: {printable(str(error))[:200]}"
                ) from None

    def _send(self, source: str, timeout: float | None) -> tuple[int, _Window]:
        command = ["/bin/busybox", "sh", "-c", SEND_SCRIPT, "sh", source, self._device]
        result = self._agent.run(command, timeout)
        reply = re.fullmatch(rb"([0-9a-f]{1,4}) (\d{1,15})\n", result.stdout)
        if result.status != 0 or not reply or int(reply[2]) > self._partition.size:
            reason = result.stderr[-200:].decode(errors="replace").strip().rpartition(": ")[2]
            raise UnderwatchError(
                f"cannot take {source} from the guest: {printable(reason) or 'a bad reply'}"
            )
        return int(reply[1], 16), _Window(self._disk, self._partition._replace(size=int(reply[2])))


def unpack(stream: io.IOBase, target: Path, warn: Callable[[str], object]) -> list[PurePosixPath]:
    """Unpacks a hostile tar archive, and returns the names of its files.

    It follows no link, and makes none that leads out.
    """
    target.mkdir(parents=True, exist_ok=True)
    names = []
    left_out, example = 0, ""
    with tarfile.TarFile(fileobj=stream) as archive:
        for count, member in enumerate(archive):
            if count == MAX_MEMBERS:
                raise ValueError(f"more than {MAX_MEMBERS} files")
            if not _unpack_member(archive, member, target):
                left_out, example = left_out + 1, example or printable(member.name)[:200]
            elif not member.isdir():
                names.append(PurePosixPath(member.name))
    if left_out:
        warn(f"left {left_out} special files or outward links out of {target}, such as {example}")
    return names


def _unpack_member(archive: tarfile.TarFile, member: tarfile.TarInfo, target: Path) -> bool:
    if not _leads_down(member.name) or member.issparse():
        return False
    parts = PurePosixPath(member.name).parts
    if member.isdir():
        _make_folders(target, parts)
        return True
    is_link = member.issym() or member.islnk()
    if not parts or not (member.isreg() or (is_link and _leads_down(member.linkname))):
        return False
    path = _make_folders(target, parts[:-1]) / parts[-1]
    path.unlink(missing_ok=True)
    if member.issym():
        path.symlink_to(member.linkname)
    elif member.islnk():
        original = PurePosixPath(member.linkname)
        folder = _make_folders(target, original.parent.parts)
        os.link(folder / original.name, path, follow_symlinks=False)
    elif content := archive.extractfile(member):
        with _create(path, member.mode) as file:
            shutil.copyfileobj(content, file)
    return True


def _leads_down(name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts


def _make_folders(folder: Path, parts: tuple[str, ...]) -> Path:
    for part in parts:
        folder /= part
        if folder.is_symlink():
            raise ValueError(f"{folder} is a link, and is not followed")
        folder.mkdir(exist_ok=True)
    return folder


def _create(path: Path, mode: int) -> BinaryIO:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    return os.fdopen(os.open(path, flags, mode & SAFE_MODE_BITS | 0o600), "wb")

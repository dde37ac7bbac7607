"""An EFI system partition, as a folder or in a disk image. Paths are in the firmware's form."""

import fcntl
import os
import struct
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from underwatch import gpt, host
from underwatch.errors import UnderwatchError
from underwatch.paths import AnyPath
from underwatch.units import SECTOR

PARTIAL = "underwatch.partial"

_MBR_ENTRY = struct.Struct("<4xB3xI4x")
_MBR_ENTRIES = slice(446, 510)
_MBR_EFI_SYSTEM = 0xEF
_FAT_NAMES = (slice(54, 57), slice(82, 85))  # In the boot sectors of FAT16 and of FAT32.
_SECTOR_SIZES = (512, 4096)
_MAX_ENTRIES = 1024


def parent_of(path: str) -> str:
    return path.rpartition("\\")[0]


class Volume(ABC):
    """Letter case does not matter in a path, as on FAT."""

    name: str

    @abstractmethod
    def names_in(self, folder: str) -> list[str]:
        """Empty if there is no such folder."""

    @abstractmethod
    def read(self, path: str) -> bytes | None:
        """None if there is no such file."""

    @abstractmethod
    def move(self, source: str, target: str) -> None:
        """Replaces the target in one step."""

    @abstractmethod
    def remove(self, path: str) -> None: ...

    @abstractmethod
    def remove_folder(self, path: str) -> None: ...

    @abstractmethod
    def _create(self, path: str, data: bytes) -> None:
        """Also makes the folders."""

    def has(self, path: str) -> bool:
        folder, _, name = path.rpartition("\\")
        return name.lower() in map(str.lower, self.names_in(folder))

    def write(self, path: str, data: bytes) -> None:
        """The path has its old content until the new is whole on the volume."""
        partial = f"{parent_of(path)}\\{PARTIAL}"
        try:
            self._create(partial, data)
            if self.read(partial) != data:
                raise UnderwatchError("it reads back wrong")
        except (OSError, UnderwatchError) as error:
            with suppress(OSError, UnderwatchError):
                self.remove(partial)
            raise UnderwatchError(
                f"cannot write {path} on {self.name} ({getattr(error, 'strerror', error)}): "
                "check the rights and the free space, and repeat the command"
            ) from None
        self.move(partial, path)


class Folder(Volume):
    def __init__(self, root: Path) -> None:
        self.root = root
        self.name = str(root)

    def _locate(self, path: str) -> Path:
        here = self.root
        for part in filter(None, path.split("\\")):
            names = [each.name for each in here.iterdir()] if here.is_dir() else []
            here /= next((name for name in names if name.lower() == part.lower()), part)
        return here

    def names_in(self, folder: str) -> list[str]:
        place = self._locate(folder)
        return sorted(each.name for each in place.iterdir()) if place.is_dir() else []

    def read(self, path: str) -> bytes | None:
        place = self._locate(path)
        return place.read_bytes() if place.is_file() else None

    def move(self, source: str, target: str) -> None:
        place = self._locate(source).replace(self._locate(target))
        _sync(place)  # On FAT, a file's place on the disk is in its directory entry.
        _sync(place.parent)

    def remove(self, path: str) -> None:
        (place := self._locate(path)).unlink()
        _sync(place.parent)

    def remove_folder(self, path: str) -> None:
        (place := self._locate(path)).rmdir()
        _sync(place.parent)

    def _create(self, path: str, data: bytes) -> None:
        place = self._locate(path)
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_bytes(data)
        _sync(place)


class Image(Volume):
    """mtools does the work, so it takes neither root nor a mount."""

    def __init__(self, file: Path, offset: int, name: str) -> None:
        self._file, self._offset = file.absolute(), offset
        self.name = name

    @contextmanager
    def _opened(self) -> Iterator[str]:
        """Takes the lock that a machine takes. The name is one that mtools cannot misread."""
        with self._file.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UnderwatchError(f"a machine uses {self._file}: stop it first") from None
            yield f"/proc/{os.getpid()}/fd/{file.fileno()}@@{self._offset}"

    def _run(self, program: str, *arguments: str | Path) -> str:
        with self._opened() as volume:
            return host.run(program, "-i", volume, *arguments)

    def _change(self, program: str, *arguments: str | Path) -> None:
        self._run(program, *arguments)
        _sync(self._file)

    def format(self, size: int, label: str) -> None:
        sectors, hidden = (str(each // SECTOR) for each in (size, self._offset))
        self._change("mformat", "-F", "-T", sectors, "-H", hidden, "-v", label, "::")

    def _listing(self, folder: str) -> list[str]:
        """The name of a folder ends in a slash."""
        parent, _, name = folder.rpartition("\\")
        if folder and f"{name.lower()}/" not in map(str.lower, self._listing(parent)):
            return []
        lines = self._run("mdir", "-a", "-b", f"{_spelt(folder)}/").splitlines()
        return [line[line.rstrip("/").rfind("/") + 1 :] for line in lines]

    def names_in(self, folder: str) -> list[str]:
        return sorted(name.rstrip("/") for name in self._listing(folder))

    def read(self, path: str) -> bytes | None:
        folder, _, name = path.rpartition("\\")
        if name.lower() not in map(str.lower, self._listing(folder)):
            return None
        with tempfile.TemporaryDirectory() as scratch:
            self._run("mcopy", _spelt(path), copy := Path(scratch, "copy"))
            return copy.read_bytes()

    def move(self, source: str, target: str) -> None:
        self._unprotect(target)
        self._change("mmove", "-D", "o", _spelt(source), _spelt(target))

    def remove(self, path: str) -> None:
        self._unprotect(path)
        self._change("mdel", _spelt(path))

    def remove_folder(self, path: str) -> None:
        self._change("mrd", _spelt(path))

    def _unprotect(self, path: str) -> None:
        """Or mtools would ask on the terminal."""
        if self.has(path):
            self._change("mattrib", "-r", "-s", _spelt(path))

    def _make_folder(self, path: str) -> None:
        if path and not self.has(path):
            self._make_folder(parent_of(path))
            self._change("mmd", _spelt(path))

    def _create(self, path: str, data: bytes) -> None:
        self._make_folder(parent_of(path))
        with tempfile.TemporaryDirectory() as scratch:
            (source := Path(scratch, "source")).write_bytes(data)
            self._change("mcopy", "-D", "o", source, _spelt(path))


def _spelt(path: str) -> str:
    return "::" + path.replace("\\", "/")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def open_volume(target: AnyPath, partition: int | None = None) -> Volume:
    path = Path(target)
    if path.is_dir():
        if partition is not None:
            raise UnderwatchError(f"{path} is a folder, and has no partitions: drop --partition")
        return Folder(path)
    if not path.is_file():
        raise UnderwatchError(
            f"{path} is no folder and no disk image: name where the EFI system partition is "
            "mounted, such as /boot/efi"
        )
    with path.open("rb") as file:
        found = {n: offset for n, offset in _system_partitions(file) if _is_fat(file, offset)}
        if not found and partition is None and _is_fat(file, 0):
            return Image(path, 0, str(path))
    if not found:
        raise UnderwatchError(
            f"{path} has no EFI system partition: give the raw image of a disk that boots by "
            "UEFI; `qemu-img convert -O raw` makes one of other formats"
        )
    if partition is None and len(found) == 1:
        [partition] = found
    if partition is None or partition not in found:
        raise UnderwatchError(
            f"{path} has an EFI system partition as number {' and '.join(map(str, found))}: "
            "choose one with --partition"
        )
    return Image(path, found[partition], f"{path}, partition {partition}")


def _read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(min(offset, file.seek(0, os.SEEK_END)))
    return file.read(size).ljust(size, b"\0")


def _is_fat(file: BinaryIO, offset: int) -> bool:
    sector = _read_at(file, offset, SECTOR)
    return any(sector[name] == b"FAT" for name in _FAT_NAMES)


def _system_partitions(file: BinaryIO) -> Iterator[tuple[int, int]]:
    """The number and the offset of each."""
    for sector in _SECTOR_SIZES:
        signature, *_, table, count, size, _ = gpt.HEADER.unpack(
            _read_at(file, sector, gpt.HEADER.size)
        )
        if signature != b"EFI PART":
            continue
        for index in range(min(count, _MAX_ENTRIES)):
            entry = _read_at(file, table * sector + index * size, gpt.ENTRY.size)
            kind, _, first, *_ = gpt.ENTRY.unpack(entry)
            if kind == gpt.EFI_SYSTEM.bytes_le:
                yield index + 1, first * sector
        return
    entries = _MBR_ENTRY.iter_unpack(_read_at(file, 0, SECTOR)[_MBR_ENTRIES])
    for number, (kind, first) in enumerate(entries, 1):
        if kind == _MBR_EFI_SYSTEM:
            yield number, first * SECTOR

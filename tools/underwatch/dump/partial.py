"""A dump in the making: FILE.partial, with FILE.partial.json to say what it is a part of.

It gets its headers, and then its name, only once it is whole.
"""

import fcntl
import json
import os
from pathlib import Path
from typing import Self

from underwatch.dump.formats import FORMATS, Layout
from underwatch.errors import UnderwatchError

STATE_VERSION = 1

_START_OVER = "pass --force to start over, or choose another name"


class PartialDump:
    def __init__(
        self, target: Path, layout: Layout, boot: str, force: bool, *, keep: bool = True
    ) -> None:
        """Without `keep`, an error leaves no part to resume."""
        self._target, self._force, self._keep = target, force, keep
        self.path = partial_path(target)
        self._state_path = self.path.with_name(f"{self.path.name}.json")
        check_target(target, force)
        # Memory holds keys and passwords, so the file is its owner's alone.
        self.fd = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            self._lock()
            self.resumed = self._begin(layout, boot)
        except BaseException:
            os.close(self.fd)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        if kind and not self._keep:
            self.discard()
        os.close(self.fd)

    def finish(self, headers: dict[int, bytes]) -> None:
        os.fsync(self.fd)
        for offset, header in sorted(headers.items(), reverse=True):  # The magic number last.
            write_at(self.fd, offset, header)
        os.fsync(self.fd)
        check_target(self._target, self._force)  # Hours may have passed.
        self.path.replace(self._target)
        self._state_path.unlink(missing_ok=True)

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self._state_path.unlink(missing_ok=True)

    def _lock(self) -> None:
        try:
            fcntl.flock(self.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UnderwatchError(
                f"another dump is writing {self._target}: wait for it, or choose another name"
            ) from None

    def _begin(self, layout: Layout, boot: str) -> bool:
        """Returns whether there is an earlier attempt to go on with."""
        state = {
            "version": STATE_VERSION,
            "boot": boot,
            "format": layout.format,
            "extents": [[hex(number) for number in extent] for extent in layout.extents],
        }
        resumed = os.fstat(self.fd).st_size > 0
        if resumed and (objection := self._objection(state)):
            if not self._force:
                raise UnderwatchError(f"{self.path} {objection}: {_START_OVER}")
            resumed = False
        if not resumed:
            os.ftruncate(self.fd, 0)
            self._state_path.unlink(missing_ok=True)
            with self._state_path.open("x") as file:
                print(json.dumps(state), file=file, flush=True)
                os.fsync(file.fileno())
        elif layout.format != "raw":
            # The last attempt may have ended between its headers and its name.
            write_at(self.fd, 0, bytes(layout.extents[0].offset))
        os.ftruncate(self.fd, layout.size)
        return resumed

    def _objection(self, state: dict[str, object]) -> str | None:
        try:
            old = json.loads(self._state_path.read_bytes())
            if old["version"] != STATE_VERSION:
                return "was begun by another release of Underwatch"
            if old["boot"] != state["boot"]:
                return f"is from another boot of the machine ({old['boot']}), whose memory is gone"
            if old["format"] != state["format"]:
                if old["format"] not in FORMATS:
                    return "was begun for one process"
                return f"was begun with --format {old['format']}"
            if old["extents"] != state["extents"]:
                return "was begun with another memory map"
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return f"cannot be resumed, since {self._state_path.name} is missing or damaged"
        return None


def check_target(target: Path, force: bool) -> None:
    if target.exists() and not target.is_file():
        raise UnderwatchError(f"{target} is no regular file: give the name of a file")
    if target.exists() and target.stat().st_size and not force:
        raise UnderwatchError(f"{target} exists: choose another name, or pass --force")
    if not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
        raise UnderwatchError(f"cannot write {target}: check its folder and rights")


def partial_path(target: Path) -> Path:
    return target.with_name(f"{target.name}.partial")


def write_at(fd: int, offset: int, data: bytes) -> None:
    while data:
        written = os.pwrite(fd, data, offset)
        offset, data = offset + written, data[written:]

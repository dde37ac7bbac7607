"""The cache of profiles.

A file is named after its own hash, and is used only for a guest that has the bytes it was made
from. So no guest can replace or stand in for the profile of another's kernel.
"""

import fcntl
import hashlib
import json
import os
import tempfile
from array import array
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from underwatch.linux.btf import Btf
from underwatch.linux.live_image import ALIGNMENT
from underwatch.linux.profile import ENTRY, Profile, Source
from underwatch.linux.symbols import Symbols
from underwatch.paths import AnyPath, cache_dir

_SUFFIX = ".profile1"  # Change it with the format.
_KEPT = {_SUFFIX: 32, ".boot": 256}


class Store:
    def __init__(self, folder: AnyPath | None = None) -> None:
        self.folder = Path(
            folder or os.environ.get("UNDERWATCH_PROFILES") or cache_dir() / "profiles"
        )

    def candidates(self, entry: int) -> Iterator[tuple[str, Profile]]:
        """The profiles that could put their `ENTRY` at this address, with their names."""
        for path in self._newest_first(f"{_prefix(entry)}*{_SUFFIX}"):
            if profile := self._load(path.name):
                yield path.name, profile

    def add(self, profile: Profile) -> str:
        data = _encode(profile)
        name = _prefix(profile.symbols[ENTRY]) + hashlib.sha256(data).hexdigest() + _SUFFIX
        self._write(name, data)
        return name

    def remember(self, boot: str, name: str) -> None:
        """Notes that a profile has been verified for this boot of a kernel."""
        self._write(f"{boot}.boot", name.encode())

    def recall(self, boot: str) -> Profile | None:
        try:
            name = (self.folder / f"{boot}.boot").read_text()
        except (OSError, ValueError):
            return None
        return self._load(name)

    @contextmanager
    def turn(self, boot: str) -> Iterator[None]:
        """One at a time for each boot, so that a slow link carries the profile once."""
        with ExitStack() as stack:
            with suppress(OSError):
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                path = self.folder / f"{boot}.lock"
                fcntl.flock(stack.enter_context(path.open("a")), fcntl.LOCK_EX)
                stack.callback(path.unlink, missing_ok=True)
            yield

    def _load(self, name: str) -> Profile | None:
        try:
            path = self.folder / name
            status = path.stat()
            return _read(path, status.st_ino, status.st_ctime_ns, status.st_size)
        except (OSError, ValueError):
            return None

    def _write(self, name: str, data: bytes) -> None:
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            (new := Path(scratch, name)).write_bytes(data)
            new.replace(self.folder / name)
        for old in self._newest_first(f"*{new.suffix}")[_KEPT[new.suffix] :]:
            old.unlink(missing_ok=True)

    def _newest_first(self, pattern: str) -> list[Path]:
        ages = {}
        with suppress(OSError):
            for path in self.folder.glob(pattern):
                with suppress(OSError):
                    ages[path] = path.stat().st_mtime_ns
        return sorted(ages, key=ages.__getitem__, reverse=True)


def _prefix(entry: int) -> str:
    return f"{entry % ALIGNMENT:06x}-"


def _encode(profile: Profile) -> bytes:
    """A line of JSON, a line of names, a line of type letters, the addresses, and the BTF."""
    symbols = profile.symbols
    lines = f"{json.dumps(profile.sources)}\n{' '.join(symbols.names)}\n{symbols.types}\n"
    return lines.encode() + array("Q", symbols.linked).tobytes() + profile.types.data


@lru_cache(maxsize=2)
def _read(path: Path, *version: int) -> Profile:
    data = path.read_bytes()
    if not path.stem.endswith(hashlib.sha256(data).hexdigest()):
        raise ValueError("the file is damaged")
    sources, names, types, rest = data.split(b"\n", 3)
    size = 8 * len(types)
    symbols = Symbols(names.decode().split(" "), types.decode(), array("Q", rest[:size]))
    return Profile(symbols, Btf(rest[size:]), tuple(Source(*item) for item in json.loads(sources)))

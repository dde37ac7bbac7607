"""Where the package's own files and the user's cache are."""

import errno
import os
from pathlib import Path, PurePosixPath

from underwatch.errors import UnderwatchError

AnyPath = str | os.PathLike[str]

_MAX_LINKS = 40


def cache_dir() -> Path:
    """The folder for downloads, the emulator and guest images. It may not exist yet."""
    if chosen := os.environ.get("UNDERWATCH_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "underwatch"


def data_file(name: str) -> Path:
    """A file or folder that the build put into the package, such as `underwatch.efi`."""
    path = Path(__file__).parent / "data" / name
    if not path.exists():
        raise UnderwatchError(f"this installation lacks {name}: run `make`, or install it again")
    return path


def locate(root: Path, path: PurePosixPath) -> Path:
    """Follows links as a system with that root would, so that none leads out of it."""
    here, ahead, links = root, list(path.parts), 0
    while ahead:
        part = ahead.pop(0)
        if part.startswith("/"):
            here = root
        elif part == "..":
            here = here if here == root else here.parent
        elif (here / part).is_symlink():
            if (links := links + 1) > _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            ahead[:0] = (here / part).readlink().parts
        else:
            here /= part
    return here

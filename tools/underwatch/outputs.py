"""Files that a command makes: whole or not at all, and never in the place of another."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from underwatch.errors import UnderwatchError
from underwatch.paths import AnyPath

_STDOUT = Path("/dev/stdout")


@contextmanager
def new_file(
    target: AnyPath, *, force: bool = False, inputs: AnyPath | Iterable[AnyPath] = ()
) -> Iterator[Path]:
    """Yields where to write. A pipe or a device is written directly."""
    path = Path(target)
    if path.is_dir():
        raise UnderwatchError(f"{path} is a folder: name a file")
    if path.exists() and (not path.is_file() or path.is_relative_to("/dev/fd") or path == _STDOUT):
        yield path
        return
    if path.exists():
        sources = map(Path, [inputs] if isinstance(inputs, str | PathLike) else inputs)
        if any(source.exists() and source.samefile(path) for source in sources):
            raise UnderwatchError(f"{path} is being read: write to another file")
        if path.stat().st_size and not force:
            raise UnderwatchError(f"{path} exists: choose another name, or pass --force")
    place = path.resolve()
    partial = place.with_name(f".partial-{secrets.token_hex(8)}")
    try:
        partial.touch(exist_ok=False)
    except OSError as error:
        raise UnderwatchError(f"cannot write {path} ({error.strerror}): check its folder") from None
    try:
        yield partial
        partial.replace(place)
    finally:
        partial.unlink(missing_ok=True)

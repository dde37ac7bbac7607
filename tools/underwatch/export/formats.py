"""Chooses the events, the writer and the place."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO

from underwatch.errors import UnderwatchError
from underwatch.export import ocsf, perfetto, spreadsheet
from underwatch.extras import require
from underwatch.log.event import Event, NoticeHandler, warn
from underwatch.log.reader import read_log
from underwatch.log.reading import LogPaths, log_files
from underwatch.log.selection import Selection, When
from underwatch.outputs import new_file
from underwatch.paths import AnyPath

_WRITERS: dict[str, Callable[[Iterable[Event], BinaryIO], int]] = {
    "perfetto": perfetto.write,
    "csv": spreadsheet.write,
    "ocsf": ocsf.write,
}
FORMATS = ("parquet", *_WRITERS)
_SUFFIXES = {".parquet": "parquet", ".csv": "csv", ".pftrace": "perfetto", ".ocsf": "ocsf"}


def export_log(
    paths: LogPaths,
    target: AnyPath,
    format: str | None = None,
    *,
    types: str | Iterable[str] | None = None,
    since: When | None = None,
    until: When | None = None,
    force: bool = False,
    on_notice: NoticeHandler | None = None,
) -> int:
    """Returns the number of events. For Parquet, `target` may be a folder, or end in a slash."""
    format = format.lower() if format else _SUFFIXES.get(Path(target).suffix.lower())
    if format not in FORMATS:
        raise UnderwatchError(f"give --format as one of {', '.join(FORMATS)}")
    files = log_files(paths)
    if format == "parquet":
        selection = Selection(types, since, until)
        return _write_parquet(files, target, selection, force, on_notice or warn)
    events = read_log(files, types, since, until, on_notice=on_notice)
    with new_file(target, force=force, inputs=files) as path, path.open("wb") as file:
        return _WRITERS[format](events, file)


def _write_parquet(
    files: list[Path], target: AnyPath, selection: Selection, force: bool, on_notice: NoticeHandler
) -> int:
    require("pyarrow", extra="duckdb")
    from underwatch.tables import parquet
    from underwatch.tables.chunks import read_chunks

    chunks = read_chunks(files, selection, on_notice)
    if os.fspath(target).endswith("/") or Path(target).is_dir():
        return parquet.write_folder(chunks, Path(target), force=force)
    with new_file(target, force=force, inputs=files) as path:
        return parquet.write_file(chunks, path)

"""Writes chunks as Parquet: one file, or a folder with a file for each machine and day."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from underwatch.errors import UnderwatchError
from underwatch.tables.columns import whole_schema

_RISING = ("seq", "wall", "position")
_NAMELESS = "__HIVE_DEFAULT_PARTITION__"
_MAX_OPEN = 16


def _writer(file: Path | BinaryIO, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        file,
        schema,
        use_dictionary=["machine", "boot", "type"],
        column_encoding=dict.fromkeys(_RISING, "DELTA_BINARY_PACKED"),
        write_statistics=["wall"],
        compression="zstd",
        store_schema=False,  # So that every reader sees plain strings.
    )


def _ahead(chunks: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Reads the next chunk while the caller writes this one."""
    source = iter(chunks)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, source, None)
        while (chunk := coming.result()) is not None:
            coming = pool.submit(next, source, None)
            yield chunk


def write_file(chunks: Iterable[pa.Table], path: Path) -> int:
    count = 0
    with path.open("wb") as file, _writer(file, whole_schema()) as writer:
        for chunk in _ahead(chunks):
            writer.write_table(chunk)
            count += len(chunk)
    return count


def write_folder(chunks: Iterable[pa.Table], folder: Path, *, force: bool) -> int:
    """A file is named after its first event, so a log that has grown replaces its own files."""
    folder.mkdir(parents=True, exist_ok=True)
    schema = whole_schema().remove(whole_schema().get_field_index("machine"))
    made: dict[Path, Path] = {}
    count = 0
    # Spark passes over names that start with a dot, and DuckDB's pattern asks for `.parquet`.
    with TemporaryDirectory(prefix=".partial-", dir=folder) as staging:
        with ExitStack() as stack:
            writers: dict[Path, pq.ParquetWriter] = {}
            for place, part in (pair for chunk in _ahead(chunks) for pair in _partitions(chunk)):
                if place not in writers:
                    if len(writers) == _MAX_OPEN:
                        writers.pop(next(iter(writers))).close()
                    target = _free_name(folder / place, part, made)
                    if target.exists() and not force:
                        raise UnderwatchError(f"{target} exists: pass --force to write it anew")
                    made[target] = Path(staging, str(len(made)))
                    writers[place] = stack.enter_context(_writer(made[target], schema))
                writers[place].write_table(part.drop_columns("machine"))
                count += len(part)
        for target, staged in made.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            staged.replace(target)
    return count


def _partitions(chunk: pa.Table) -> Iterator[tuple[Path, pa.Table]]:
    keys = pa.table({"machine": chunk["machine"], "date": chunk["wall"].cast(pa.date32())})
    places = keys.group_by(keys.column_names, use_threads=False).aggregate([]).to_pylist()
    for place in places:
        part = chunk
        if len(places) > 1:
            machine, date = (pc.equal(keys[name], place[name]) for name in keys.column_names)
            part = chunk.filter(pc.and_(machine, date))
        name = quote(place["machine"], safe="") or _NAMELESS
        yield Path(f"machine={name}", f"date={place['date']}"), part


def _free_name(folder: Path, part: pa.Table, taken: dict[Path, Path]) -> Path:
    first = pc.index(part["position"], pc.min(part["position"])).as_py()
    stem = f"{part['boot'][first]}-{part['seq'][first]}"
    while (path := folder / f"{stem}.parquet") in taken:
        stem += "+"
    return path

"""Reads logs as a series of tables of bounded size, all with the same columns."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from underwatch.log.event import Event, NoticeHandler
from underwatch.log.reading import Reading, recordings
from underwatch.log.selection import Selection
from underwatch.tables.columns import WALL, whole_schema
from underwatch.tables.rows import table_of
from underwatch.tables.shortcut import Shortcut

BLOCK_SIZE = 256 * 1024
# A chunk ends with the block in which it reaches any of these.
MAX_EVENTS = 200_000
MAX_DECODED = 20_000
MAX_INPUT = 8 << 20


def read_chunks(
    files: list[Path], selection: Selection, on_notice: NoticeHandler
) -> Iterator[pa.Table]:
    """Within a chunk the rows are grouped by type. `position` has their order."""
    chunk = _Chunk(selection)
    for recording in recordings(files):
        reading = Reading(on_notice)
        reading.feed = functools.partial(chunk.feed, reading)
        for events in reading.read(recording, BLOCK_SIZE):
            chunk.add(events)
            if chunk.is_full:
                yield from chunk.take()
        chunk.add(reading.waiting() + chunk.shortcut.number(reading.finish()))
    yield from chunk.take()


class _Chunk:
    def __init__(self, selection: Selection) -> None:
        self.shortcut = Shortcut()
        self._selection = selection
        self._decoded: list[Event] = []
        self._start = self._input = 0

    def feed(self, reading: Reading, block: bytes) -> list[Event]:
        self._input += len(block)
        return self.shortcut.feed(reading.decoder, block)

    def add(self, events: list[Event]) -> None:
        self._decoded += events

    @property
    def is_full(self) -> bool:
        return (
            self.shortcut.position - self._start >= MAX_EVENTS
            or len(self._decoded) >= MAX_DECODED
            or self._input >= MAX_INPUT
        )

    def take(self) -> Iterator[pa.Table]:
        by_type = defaultdict(list)
        for event in self._decoded:
            by_type[event.type].append(event)
        tables = self.shortcut.take_tables() + [table_of(*pair) for pair in by_type.items()]
        self._decoded, self._start, self._input = [], self.shortcut.position, 0
        if tables := [table for table in map(self._chosen, tables) if len(table)]:
            yield _joined(tables)

    def _chosen(self, table: pa.Table) -> pa.Table:
        selection = self._selection
        if selection.types is not None and table["type"][0].as_py() not in selection.types:
            return table.slice(0, 0)
        for bound, holds in ((selection.since, pc.greater_equal), (selection.until, pc.less_equal)):
            if bound:
                field, value = bound
                limit = pa.scalar(value).cast(WALL) if field == "wall" else float(value)
                table = table.filter(holds(table[field], limit))
        return table


def _joined(tables: list[pa.Table]) -> pa.Table:
    """Most columns are null for most types, and those all share the same memory."""
    schema = whole_schema()
    longest = max(map(len, tables))
    nulls = {kind: pa.nulls(longest, kind) for kind in set(schema.types)}
    parts: dict[str, list[pa.Array]] = {name: [] for name in schema.names}
    for table in tables:
        own = set(table.column_names)
        blank = {kind: array.slice(0, len(table)) for kind, array in nulls.items()}
        for name, kind in zip(schema.names, schema.types, strict=True):
            parts[name] += table[name].chunks if name in own else [blank[kind]]
    return pa.Table.from_arrays(
        [pa.chunked_array(arrays) for arrays in parts.values()], schema=schema
    ).unify_dictionaries()

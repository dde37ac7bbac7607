"""SQL over logs: a view for each type of event, on a Parquet file that lasts as long as it does."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from underwatch.errors import UnderwatchError
from underwatch.extras import require
from underwatch.log.event import NoticeHandler, warn
from underwatch.log.reading import LogPaths, log_files
from underwatch.log.selection import Selection, When

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Database

_SETTINGS: dict[str, Any] = {
    "memory_limit": "200MB",  # Beyond that it spills to the disk.
    "threads": 2,  # Each needs its share of that.
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,
}
_WITH_FREE_FIELDS = ("alert", "probe.hit")
_CASTS = {"UBIGINT": "HUGEINT", "BIGINT": "HUGEINT", "BOOLEAN": "BOOLEAN"}
_ROWS_AT_ONCE = 2048
_SIGNAL_INTERVAL = 0.1  # seconds

T = TypeVar("T")


class Answer(NamedTuple):
    columns: list[str]
    rows: Iterator[tuple[Any, ...]]


@contextmanager
def open_tables(
    paths: LogPaths,
    since: When | None = None,
    until: When | None = None,
    *,
    on_notice: NoticeHandler | None = None,
) -> Iterator["Database"]:
    """A DuckDB connection with the events as `events`, and by type as `process_exec` and so on."""
    selection, files = Selection(None, since, until), log_files(paths)
    for module in ("duckdb", "pyarrow"):
        require(module, extra="duckdb")
    import duckdb
    import pyarrow

    from underwatch.tables.chunks import read_chunks
    from underwatch.tables.parquet import write_file

    with TemporaryDirectory(prefix="underwatch-") as folder:
        file = Path(folder, "events.parquet")
        write_file(read_chunks(files, selection, on_notice or warn), file)
        pyarrow.default_memory_pool().release_unused()
        settings = _SETTINGS | {"temp_directory": str(Path(folder, "spill"))}
        with duckdb.connect(config=settings) as database, _interruptible(database):
            database.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
            database.execute(
                "create view events as select * replace (make_timestamp(epoch_us(wall)) as wall) "
                f"from read_parquet({_literal(str(file))}, hive_partitioning = false)"
            )
            _create_views(database)
            yield database


@contextmanager
def _interruptible(database: "Database") -> Iterator[None]:
    """DuckDB puts its own error in place of any signal's, and would finish the query to close."""
    try:
        yield
    except RuntimeError as error:
        if "interrupted" not in str(error):
            raise
        database.interrupt()
        raise KeyboardInterrupt from None


def _aside(database: "Database", work: Callable[[], T]) -> T:
    """A thread that is inside a long query may not see a signal until that ends."""
    with ThreadPoolExecutor(1) as pool:
        task = pool.submit(work)
        try:
            while not wait([task], _SIGNAL_INTERVAL).done:
                pass
        finally:
            while not wait([task], 0).done:  # It may not have begun at the first try.
                database.interrupt()
                wait([task], _SIGNAL_INTERVAL)
        return task.result()


@contextmanager
def answer(
    paths: LogPaths,
    sql: str,
    parameters: Sequence[object] = (),
    *,
    since: When | None = None,
    until: When | None = None,
    on_notice: NoticeHandler | None = None,
) -> Iterator[Answer]:
    """Each value that probes fetched has a column here too, besides its place in `fields`."""
    require("duckdb", extra="duckdb")
    import duckdb

    if sql != sql.encode(errors="replace").decode():
        raise UnderwatchError(r"the query is not UTF-8: write other bytes as events do, as \xff")
    try:
        # Parsed first, since a long log takes a while to convert.
        if not duckdb.extract_statements(sql):
            raise UnderwatchError("the query is empty: try `select * from process_exec`")
        with open_tables(paths, since, until, on_notice=on_notice) as database:
            _add_views_for(database, sql)
            result = _aside(database, lambda: database.execute(sql, parameters))
            batches = iter(lambda: _aside(database, lambda: result.fetchmany(_ROWS_AT_ONCE)), [])
            names = [column[0] for column in result.description or []]
            yield Answer(names, (row for batch in batches for row in batch))
    except duckdb.Error as error:
        cause = " ".join(str(error).partition("\nLINE ")[0].split())
        raise UnderwatchError(f"{cause} (`show tables` and `describe NAME` help)") from None


def query(
    paths: LogPaths, sql: str, parameters: Sequence[object] = (), **options: Any
) -> list[dict[str, Any]]:
    """The rows of a query. Takes `since`, `until` and `on_notice`, as `read_log` does."""
    with answer(paths, sql, parameters, **options) as (names, rows):
        return [dict(zip(distinct(names), row, strict=True)) for row in rows]


def distinct(names: list[str]) -> list[str]:
    """A join may give two columns the same name."""
    taken: list[str] = []
    for name in names:
        while name in taken:
            name += "_"
        taken.append(name)
    return taken


def _name(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _view(event_type: str) -> str:
    return _name(event_type.replace(".", "_"))


def _add_views_for(database: "Database", sql: str) -> None:
    """Those that take a pass over the events, or that would clutter `show tables`."""
    from underwatch.tables.columns import own_columns

    for event_type in own_columns():
        if event_type in _WITH_FREE_FIELDS and re.search(event_type, sql, re.IGNORECASE):
            _create_view(database, event_type, _free_columns(database, event_type))
        if "." in event_type and _name(event_type) in sql:
            database.execute(f"create view {_name(event_type)} as from {_view(event_type)}")


def _create_views(database: "Database") -> None:
    from underwatch.tables.columns import own_columns

    for event_type in own_columns():
        _create_view(database, event_type, {})


def _fixed_columns(event_type: str) -> list[str]:
    from underwatch.tables.columns import COMMON, OF_ANY_TYPE, OTHER_FIELDS, own_columns

    own = (column.name for column in own_columns()[event_type] + OF_ANY_TYPE)
    return [*COMMON.names, *own, OTHER_FIELDS]


def _create_view(database: "Database", event_type: str, more: dict[str, str]) -> None:
    chosen = [*map(_name, _fixed_columns(event_type))]
    chosen += [f"{value} as {_name(name)}" for name, value in more.items()]
    select = f"select {', '.join(chosen)} from events where type = {_literal(event_type)}"
    database.execute(f"create or replace view {_view(event_type)} as {select}")


def _free_columns(database: "Database", event_type: str) -> dict[str, str]:
    """Where probes use one name for values of several types, the column is text."""
    survey = "select distinct json_structure(fields) from events where type = ? order by 1"
    kinds: dict[str, set[str]] = defaultdict(set)
    for (structure,) in database.execute(survey, [event_type]).fetchall():
        for name, kind in json.loads(structure or "{}").items():
            kinds[name] |= set() if kind == "NULL" else {_CASTS.get(str(kind), "VARCHAR")}
    taken, found = set(_fixed_columns(event_type)), {}
    for name, casts in kinds.items():
        if re.fullmatch(r"\w+", name, re.ASCII) and name.lower() not in taken:
            taken.add(name.lower())
            found[name] = f"(fields ->> '/{name}')::{casts.pop() if len(casts) == 1 else 'VARCHAR'}"
    return found

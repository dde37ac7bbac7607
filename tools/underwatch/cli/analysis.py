"""`underwatch query`, `export` and `bundle`: a log for SQL, other tools and other people."""

import itertools
import json
import sys
from collections.abc import Iterator
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.cells import cell_len

from underwatch.bundle import make_bundle
from underwatch.cli.common import say
from underwatch.cli.events import (
    LogsArgument,
    SinceOption,
    TypesOption,
    UntilOption,
    warnings_shown,
)
from underwatch.errors import UnderwatchError
from underwatch.export import FORMATS, export_log, spreadsheet
from underwatch.log.event import counted
from underwatch.tables.sql import answer, distinct
from underwatch.text import printable

_ROWS_TO_MEASURE = 1000
_WIDEST_COLUMN = 60  # A longer value pushes the rest of its row aside.


def query(
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="LOG... SQL", help="Logs, and then such as 'select * from mark'."),
    ],
    since: SinceOption = None,
    until: UntilOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Ask logs a question in SQL. Each type of event is a table: try `show tables`."""
    *logs, sql = arguments
    if not logs:
        raise UnderwatchError("give the logs and then the SQL, as in: run.uwlog 'show tables'")
    if as_json and as_csv:
        raise UnderwatchError("--json and --csv both say how to print: drop one")
    with (
        warnings_shown() as warn,
        answer(logs, sql, since=since, until=until, on_notice=warn) as (names, found),
    ):
        rows = ([_plain(value) for value in row] for row in found)
        if as_json:
            keys = distinct(names)
            sys.stdout.writelines(
                json.dumps(dict(zip(keys, row, strict=True))) + "\n" for row in rows
            )
        elif as_csv:
            sys.stdout.buffer.writelines(map(spreadsheet.line, itertools.chain([names], rows)))
        else:
            sys.stdout.writelines(_table(names, rows))


def export(
    logs: LogsArgument,
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="FILE", help="For a fleet's Parquet files, a FOLDER/."
        ),
    ],
    format: Annotated[
        str | None,
        typer.Option(metavar="|".join(FORMATS), help="By default, as the file's name ends."),
    ] = None,
    types: TypesOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the file.")] = False,
) -> None:
    """Write the events of logs for Perfetto, a data warehouse, a spreadsheet or a SIEM."""
    with warnings_shown() as warn:
        count = export_log(
            logs,
            "/dev/stdout" if output == "-" else output,
            format,
            types=types or None,
            since=since,
            until=until,
            force=force,
            on_notice=warn,
        )
    if output != "-":
        say(f"wrote {counted(count, 'event')} to {output}")


def bundle(
    logs: LogsArgument,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help="A .zip, .tar, .tar.gz or .tar.xz."),
    ],
    force: Annotated[bool, typer.Option("--force", help="Overwrite the file.")] = False,
) -> None:
    """Pack the evidence of a run for a colleague, and print its digest for `verify --digest`."""
    with warnings_shown() as warn:
        print(make_bundle(logs, output, force=force, on_notice=warn))


def _plain(value: Any) -> Any:
    """As JSON can hold it, with times as `events` prints them."""
    match value:
        case float() if value - value != 0:
            return str(value)
        case None | int() | float() | str():
            return value
        case Decimal():
            return float(value)
        case datetime():
            utc = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
            return utc.isoformat(timespec="microseconds") + "Z"
        case date():
            return value.isoformat()
        case bytes():
            return value.hex()
        case list() | tuple():
            return list(map(_plain, value))
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
    return str(value)


def _shown(value: object) -> str:
    if value is None:
        return ""
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _table(names: list[str], rows: Iterator[list[Any]]) -> Iterator[str]:
    first = list(itertools.islice(rows, _ROWS_TO_MEASURE))
    columns = list(zip(names, *first, strict=True))
    widths = [min(_WIDEST_COLUMN, max(cell_len(_shown(v)) for v in each)) for each in columns]
    are_numbers = [any(type(value) in (int, float) for value in each) for each in columns]
    rule = ["-" * width for width in widths]
    for row in itertools.chain([names, rule], first, rows):
        cells = []
        for value, width, is_number in zip(row, widths, are_numbers, strict=True):
            padding = " " * (width - cell_len(text := _shown(value)))
            cells.append(padding + text if is_number else text + padding)
        yield "  ".join(cells).rstrip() + "\n"

"""`underwatch events`: a log as JSON Lines."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from underwatch.log import Event, Notice, read_log
from underwatch.text import printable

_MAX_WARNINGS = 20
_WHEN = "seconds since boot, or a date such as 2026-01-31T12:00:00Z"

LogsArgument = Annotated[
    list[Path], typer.Argument(metavar="LOG...", help="Logs, or bare captures of the port.")
]
SinceOption = Annotated[str | None, typer.Option(metavar="WHEN", help=f"From {_WHEN}.")]
UntilOption = Annotated[str | None, typer.Option(metavar="WHEN", help=f"Up to {_WHEN}.")]

# ASCII alone, so that no guest text can steer a terminal.
_encode = json.JSONEncoder(ensure_ascii=True, check_circular=False).encode


def json_line(event: Event) -> str:
    return _encode(event) + "\n"


def events(
    logs: LogsArgument,
    types: Annotated[
        list[str] | None,
        typer.Option(
            "--type", metavar="T", help="A type, a glob or a prefix such as `process`; repeatable."
        ),
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
) -> None:
    """Print the events of logs as JSON Lines."""
    damage = 0

    def warn(notice: Notice) -> None:
        nonlocal damage
        damage += notice.kind == "damage"
        if notice.kind != "damage" or damage <= _MAX_WARNINGS:
            print(f"underwatch: warning: {printable(notice.text)}", file=sys.stderr)

    sys.stdout.writelines(
        map(json_line, read_log(logs, types or None, since, until, on_notice=warn))
    )
    if damage > _MAX_WARNINGS:
        more = damage - _MAX_WARNINGS
        print(f"underwatch: warning: and {more:,} more about damage", file=sys.stderr)

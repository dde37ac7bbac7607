"""`underwatch events`: a log as JSON Lines."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from underwatch.cli.common import warn
from underwatch.log import Event, Notice, read_log
from underwatch.log.event import NoticeHandler

_MAX_WARNINGS = 20
_WHEN = "seconds since boot, or a date such as 2026-01-31T12:00:00Z"

LogsArgument = Annotated[
    list[Path], typer.Argument(metavar="LOG...", help="Logs, or bare captures of the port.")
]
TypesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--type", metavar="T", help="A type, a glob or a prefix such as `process`; repeatable."
    ),
]
SinceOption = Annotated[str | None, typer.Option(metavar="WHEN", help=f"From {_WHEN}.")]
UntilOption = Annotated[str | None, typer.Option(metavar="WHEN", help=f"Up to {_WHEN}.")]

# ASCII alone, so that no guest text can steer a terminal.
_encode = json.JSONEncoder(ensure_ascii=True, check_circular=False).encode


def json_line(event: Event) -> str:
    return _encode(event) + "\n"


@contextmanager
def warnings_shown() -> Iterator[NoticeHandler]:
    """Prints notices on standard error, but only the first ones about damage."""
    damage = 0

    def show(notice: Notice) -> None:
        nonlocal damage
        damage += notice.kind == "damage"
        if notice.kind != "damage" or damage <= _MAX_WARNINGS:
            warn(notice.text)

    yield show
    if damage > _MAX_WARNINGS:
        more = damage - _MAX_WARNINGS
        warn(f"and {more:,} more about damage")


def events(
    logs: LogsArgument,
    types: TypesOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    pid: Annotated[
        int | None, typer.Option(metavar="N", help="Of this process; needs names or probes.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(metavar="GLOB", help="Of processes with this name or program.")
    ] = None,
    space: Annotated[int | None, typer.Option(metavar="N", help="Of this address space.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Wait for more, until interrupted.")
    ] = False,
) -> None:
    """Print the events of logs as JSON Lines."""
    with warnings_shown() as warn:
        chosen = read_log(
            logs,
            types or None,
            since,
            until,
            pid=pid,
            name=name,
            space=space,
            follow=follow,
            on_notice=warn,
        )
        if not follow:
            sys.stdout.writelines(map(json_line, chosen))
            return
        with suppress(KeyboardInterrupt, SystemExit):  # That is the way to end it.
            for event in chosen:
                print(json_line(event), end="", flush=True)

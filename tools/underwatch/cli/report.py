"""`underwatch report`: logs as one HTML file."""

from pathlib import Path
from typing import Annotated

import typer

from underwatch.cli.events import LogsArgument, SinceOption, UntilOption, warnings_shown


def report(
    logs: LogsArgument,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The HTML file to write.")
    ],
    since: SinceOption = None,
    until: UntilOption = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite that file.")] = False,
) -> None:
    """Write what happened on a machine as one HTML file that works offline."""
    from underwatch.report import write_report

    with warnings_shown() as warn:
        write_report(logs, output, since=since, until=until, force=force, on_notice=warn)

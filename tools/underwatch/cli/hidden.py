"""`underwatch hidden` and `reported`: what is hidden, and the list that it is missing from."""

from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from underwatch.cli.common import JsonOption, SocketOption, print_json
from underwatch.cli.live import LiveView
from underwatch.errors import UnderwatchError
from underwatch.hidden import Report, find_hidden, read_reports
from underwatch.hidden.detection import DEFAULT_THRESHOLD, DEFAULT_WINDOW
from underwatch.log import Event, read_log
from underwatch.sockets import connect
from underwatch.text import printable

LogsArgument = Annotated[
    list[Path] | None, typer.Argument(metavar="[LOG...]", help="Default: the running machine.")
]


def hidden(
    logs: LogsArgument = None,
    window: Annotated[
        int, typer.Option(metavar="N", help="With logs: how many censuses the test looks back.")
    ] = DEFAULT_WINDOW,
    threshold: Annotated[
        float, typer.Option(metavar="P", help="With logs: the p-value that raises the alarm.")
    ] = DEFAULT_THRESHOLD,
    socket: SocketOption = None,
    json: JsonOption = False,
) -> None:
    """Show the processes that are hidden now, or find all that were in a log."""
    if logs:
        findings = list(find_hidden(_evidence(logs, socket), window=window, threshold=threshold))
    elif (window, threshold) != (DEFAULT_WINDOW, DEFAULT_THRESHOLD):
        raise UnderwatchError("--window and --threshold apply to logs: name one, or drop them")
    else:
        with connect(socket) as guest:
            findings = guest.hidden()
    if json:
        print_json(findings)
        return
    view = LiveView(Console(), offers_help=not logs)
    for finding in findings:
        view.show(finding)
    if not findings:
        print("no hidden process has been found")


def reported(
    logs: LogsArgument = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="With logs: seconds since boot, or a date and time."),
    ] = None,
    socket: SocketOption = None,
    json: JsonOption = False,
) -> None:
    """Show the guest's latest list of processes: the very one that was compared."""
    if logs:
        report = _last(read_reports(_evidence(logs, socket, until)))
    elif until is not None:
        raise UnderwatchError("--until applies to logs: name one, or drop it")
    else:
        with connect(socket) as guest:
            report = guest.reported()
    if json:
        print_json(report._asdict())
        return
    print(f"census {report.number} at {report.time:.3f} s, as the guest reported it")
    print(f"{'PID':>7} {'CPU':>10}  NAME")
    for row in report.processes:
        note = "  [no space of its own]" if row["spaceless"] else ""
        print(f"{row['pid']:7} {row['cpu_time']:10.3f}  {printable(row['name'])}{note}")


def _evidence(logs: list[Path], socket: Path | None, until: str | None = None) -> Iterator[Event]:
    """An empty result must not pass for a clean one."""
    if socket:
        raise UnderwatchError("both a log and --socket say where to look: drop one")
    has_any = False
    for event in read_log(logs, until=until, on_notice=LiveView().notice):
        has_any = has_any or event.type.startswith("census")
        yield event
    if not has_any:
        raise UnderwatchError(
            f"the log has no census{' by then' if until else ''}: "
            "record with `--enable hidden`, and run `uw report` in the guest"
        )


def _last(reports: Iterable[Report]) -> Report:
    for report in deque(reports, maxlen=1):
        return report
    raise UnderwatchError("the log has no whole list: record for a minute or more")

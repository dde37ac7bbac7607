"""`underwatch verify`: check a recording's hash chain."""

from pathlib import Path
from typing import Annotated

import typer

from underwatch.cli.common import JsonOption, print_json
from underwatch.log.event import counted
from underwatch.log.verification import CheckedRecording, verify_log
from underwatch.text import printable

STATUS = {"intact": 0, "altered": 1, "incomplete": 3}


def verify(
    logs: Annotated[
        list[Path],
        typer.Argument(metavar="LOG...", help="All files of the recordings, in any order."),
    ],
    head: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HEAD|FILE", help="A head that was kept elsewhere, or a file of them."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check that recordings are whole and unchanged.

    The status is 0 if they are intact, 1 if altered, and 3 if a part is missing or unsealed.
    """
    result = verify_log(logs, head)
    if as_json:
        print_json(result.as_json())
    else:
        for recording in result.recordings:
            for line in describe(recording):
                print(printable(line))
    raise typer.Exit(STATUS[result.verdict])


def describe(checked: CheckedRecording) -> list[str]:
    findings = []
    for finding in checked.findings:
        offset = "" if finding.offset is None else f", offset {finding.offset}"
        place = f"{finding.path}{offset}: " if finding.path else ""
        findings.append(f"{finding.kind}: {place}{finding.text}")
    if checked.recording is None:
        return findings
    if checked.verdict == "intact":
        findings.append(
            f"a head from elsewhere vouches for all up to seal {checked.vouched}"
            if checked.vouched
            else "without --head, a chain that was redone or cut back to a close would pass too"
        )
    if checked.head:
        findings.append(f"head: {checked.head}")
    amount = f"{counted(len(checked.files), 'file')}, {counted(checked.size, 'byte')}"
    title = f"recording {checked.recording} is {checked.verdict}: {amount}"
    return [title, *(f"  {line}" for line in findings)]

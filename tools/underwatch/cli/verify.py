"""`underwatch verify`: check a recording's hash chain, or a bundle."""

from pathlib import Path
from typing import Annotated

import typer

from underwatch.bundle import CheckedBundle, is_bundle, verify_bundle
from underwatch.cli.common import JsonOption, print_json
from underwatch.errors import UnderwatchError
from underwatch.log.event import counted
from underwatch.log.segment import Finding
from underwatch.log.verification import CheckedRecording, Verification, verify_log
from underwatch.text import printable

STATUS = {"intact": 0, "altered": 1, "incomplete": 3}


def verify(
    logs: Annotated[
        list[Path],
        typer.Argument(
            metavar="LOG...", help="All files of the recordings, in any order; or a bundle."
        ),
    ],
    head: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HEAD|FILE", help="A head that was kept elsewhere, or a file of them."
        ),
    ] = None,
    digest: Annotated[
        str | None, typer.Option(metavar="HASH", help="What `bundle` printed for this bundle.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check that recordings, or a bundle, are whole and unchanged.

    The status is 0 if they are intact, 1 if altered, and 3 if a part is missing or unsealed.
    """
    result: Verification | CheckedBundle
    if len(logs) == 1 and is_bundle(logs[0]):
        result = verify_bundle(logs[0], head, digest)
        lines = _describe_bundle(result, is_vouched=bool(digest))
    elif digest or any(map(is_bundle, logs)):
        raise UnderwatchError(
            "a bundle is checked on its own, and only it has a --digest: name one"
        )
    else:
        result = verify_log(logs, head)
        lines = [line for recording in result.recordings for line in describe(recording)]
    if as_json:
        print_json(result.as_json())
    else:
        print("\n".join(map(printable, lines)))
    raise typer.Exit(STATUS[result.verdict])


def _line(finding: Finding) -> str:
    offset = "" if finding.offset is None else f", offset {finding.offset}"
    place = f"{finding.path}{offset}: " if finding.path else ""
    return f"{finding.kind}: {place}{finding.text}"


def _describe_bundle(checked: CheckedBundle, *, is_vouched: bool) -> list[str]:
    lines = list(map(_line, checked.findings))
    if checked.digest:
        lines.append(f"digest: {checked.digest}")
    for recording in checked.logs.recordings:
        lines += describe(recording, has_digest=is_vouched)
    title = f"bundle {checked.path} is {checked.verdict}: {counted(checked.files, 'file')}"
    return [title, *(f"  {line}" for line in lines)]


def describe(checked: CheckedRecording, *, has_digest: bool = False) -> list[str]:
    findings = list(map(_line, checked.findings))
    if checked.recording is None:
        return findings
    if checked.verdict == "intact" and (checked.vouched or not has_digest):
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

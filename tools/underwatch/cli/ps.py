"""`underwatch ps`: the guest's live processes."""

import shlex
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from underwatch.cli.common import JsonOption, SocketOption, print_json, say
from underwatch.cli.progress import StepDisplay
from underwatch.sockets import connect
from underwatch.text import printable

if TYPE_CHECKING:
    from underwatch.guest import Guest

Row = dict[str, Any]

NamesOption = Annotated[
    bool | None,
    typer.Option(
        "--names/--no-names",
        help="Turn the `names` service on, or leave names out. Default: show them if it is on.",
    ),
]
VmlinuzOption = Annotated[
    Path | None,
    typer.Option(
        "--kernel",
        metavar="FILE",
        help="The guest's vmlinuz, to spare a slow link. Implies --names.",
    ),
]

_NUMBERS = {"SPACE", "SWITCHES", "PID", "PPID", "UID", "CPU TIME", "CPU %"}


def ps(
    socket: SocketOption = None,
    names: NamesOption = None,
    vmlinuz: VmlinuzOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the guest's live processes."""
    with connect(socket) as guest:
        rows = first_look(guest, names, vmlinuz)
    if as_json:
        print_json(rows)
    else:
        print("\n".join(table(rows)), flush=True)
        say(provenance(rows))


def first_look(guest: "Guest", names: bool | None, vmlinuz: Path | None) -> list[Row]:
    """It may have to read the kernel's profile, and then shows how far that has come."""
    with closing(StepDisplay(Console(stderr=True))) as steps:
        return guest.ps(names=names, vmlinuz=vmlinuz, progress=lambda s: steps.show(printable(s)))


def provenance(rows: list[Row]) -> str:
    if any("pid" in row for row in rows):
        return "all but spaces and CPU times rests on the guest kernel's own structures"
    return "these are address spaces, seen from outside; --names adds pids and commands"


def table(rows: list[Row]) -> list[str]:
    """A heading, and a line for each row."""
    has_compartments = any("compartment" in row for row in rows)
    cells = [_cells(row, has_compartments) for row in rows]
    headings = list(cells[0])
    lines = [headings, *(list(row.values()) for row in cells)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if heading in _NUMBERS else cell.ljust(width)
            for heading, cell, width in zip(headings, line, widths, strict=True)
        ).rstrip()
        for line in lines
    ]


def _cells(row: Row, has_compartments: bool) -> dict[str, str]:
    times = {"CPU TIME": _shown(row["cpu_time"], ".3f")}
    if "cpu_percent" in row:
        times["CPU %"] = _shown(row["cpu_percent"], ".1f")
    if "pid" not in row:
        return {"SPACE": str(row["space"]), "SWITCHES": str(row["switches"]), **times}
    return {
        **{name.upper(): _shown(row[name]) for name in ("pid", "ppid", "uid", "space")},
        "STATE": _shown(row["state"]) + (" hidden" if row["hidden"] else ""),
        **times,
        **({"COMPARTMENT": _shown(row.get("compartment"))} if has_compartments else {}),
        "NAME": _shown(row["name"]),
        "COMMAND": printable(_command(row)),
    }


def _command(row: Row) -> str:
    if row["pid"] is None:
        return "(no task claims this space)"
    if row["argv"] is None:
        return "(not in memory)"
    if row["kernel_thread"]:
        return "(kernel thread)"
    return shlex.join(row["argv"]) + (" ..." if row["truncated"] else "")


def _shown(value: object, form: str = "") -> str:
    return "-" if value is None else printable(format(value, form))

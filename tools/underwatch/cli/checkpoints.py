"""`underwatch checkpoint`, `rollback`, `commit` and `diff`."""

from typing import Annotated

import typer

from underwatch.checkpoints import Outcome
from underwatch.cli.common import JsonOption, SocketOption, print_json, warn
from underwatch.log.event import counted
from underwatch.sockets import connect
from underwatch.text import printable

_RUNS_SHOWN = 3


def checkpoint(
    network: Annotated[
        bool, typer.Option("--network", help="Leave the network on. Its traffic cannot be undone.")
    ] = False,
    switch_off: Annotated[
        bool,
        typer.Option("--switch-off", help="Stop the DMA of other devices, rather than refuse."),
    ] = False,
    sync: Annotated[
        bool, typer.Option("--sync", help="Have an emulated guest write its cache out first.")
    ] = False,
    socket: SocketOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take a checkpoint of the whole machine, memory and disks. Checkpoints nest."""
    with connect(socket) as guest:
        taken = guest.checkpoint(network=network, switch_off=switch_off, sync=sync)
        found = guest.checkpoints().open
    if as_json:
        kept = {name: sum(each[name] for each in found[:-1]) for name in ("pages", "sectors")}
        print_json({"number": taken.number, "depth": len(found), **kept, "ticks": taken.ticks})
    else:
        print(f"checkpoint {taken.number} taken; {len(found)} open")


def rollback(
    end: Annotated[bool, typer.Option("--end", help="End the checkpoint too.")] = False,
    socket: SocketOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take the machine back to the newest checkpoint, which stays open."""
    with connect(socket) as guest:
        _show(guest.rollback(end=end), "back at checkpoint {}: {} undone", as_json)


def commit(socket: SocketOption = None, as_json: JsonOption = False) -> None:
    """End the newest checkpoint, and keep what has changed since."""
    with connect(socket) as guest:
        _show(guest.commit(warn=warn), "checkpoint {} committed: {} kept", as_json)


def diff(
    files: Annotated[bool, typer.Option(help="Whether to find the files on ext2 to ext4.")] = True,
    sync: Annotated[
        bool, typer.Option(help="Whether an emulated guest writes its cache out first.")
    ] = True,
    socket: SocketOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the pages, sectors and files that have changed since the newest checkpoint."""
    with connect(socket) as guest:
        found = guest.diff(files=files, sync=sync).as_json()
    for warning in found["warnings"]:
        warn(warning)
    if as_json:
        print_json(found)
        return
    print(f"since checkpoint {found['checkpoint']}: {_amount(found['pages'], found['sectors'])}")
    _show_longest("pages", "at {address}", found["page_runs"])
    _show_longest("sectors", "at {sector} of device {device}", found["sector_runs"])
    for file in found["files"]:
        slash = "/" if file["kind"] == "folder" and file["path"] != "/" else ""
        print(printable("{change:<9} {device}:{partition} {path}".format(**file) + slash))


def _show_longest(unit: str, place: str, runs: list[dict[str, int]]) -> None:
    for run in sorted(runs, key=lambda run: -run[unit])[:_RUNS_SHOWN]:
        print(f"{unit:<9} {run[unit]:,} {place.format(**run)}")
    if len(runs) > _RUNS_SHOWN:
        print(f"{unit:<9} in {len(runs) - _RUNS_SHOWN:,} more runs, which --json lists")


def _show(outcome: Outcome, text: str, as_json: bool) -> None:
    if as_json:
        print_json(outcome._asdict())
    else:
        amount = _amount(outcome.pages, outcome.sectors)
        print(f"{text.format(outcome.number, amount)}; {outcome.depth} open")


def _amount(pages: int, sectors: int) -> str:
    return f"{counted(pages, 'page')} and {counted(sectors, 'sector')}"

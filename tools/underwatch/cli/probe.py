"""`underwatch probe` and `guard`."""

import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from underwatch.cli.common import JsonOption, KernelOption, SocketOption, print_json, say
from underwatch.cli.events import json_line
from underwatch.cli.live import LiveView
from underwatch.errors import UnderwatchError
from underwatch.guest import Guest
from underwatch.log import Event
from underwatch.log.event import counted
from underwatch.sockets import connect

if TYPE_CHECKING:
    from underwatch.probes import Probe

Paths = Annotated[
    list[str] | None, typer.Option(metavar="PATH", help="A file or folder. Repeatable.")
]


def probe(
    spec: Annotated[
        str,
        typer.Argument(
            metavar="SPEC", help="PLACE[(FETCHES)] [if CONDITION] [return VALUE | cancel]"
        ),
    ],
    pid: Annotated[int | None, typer.Option(metavar="N", help="Only in this process.")] = None,
    descendants: Annotated[
        bool, typer.Option("--descendants", help="And in those that descend from it.")
    ] = False,
    count: Annotated[
        bool, typer.Option("--count", help="Only count, and print at the end.")
    ] = False,
    by: Annotated[
        str | None, typer.Option(metavar="EXPRESSION", help="Count for each value of this.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="End after this many hits.")
    ] = None,
    duration: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="End after this wall time.")
    ] = None,
    debug_info: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The vmlinux with DWARF, for lines and locals."),
    ] = None,
    vmlinuz: KernelOption = None,
    socket: SocketOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the hits of a probe in the guest's kernel, until interrupted.

    For example: 'do_unlinkat(name.name) if uid == 0', or 'vfs_read:return(retval) if retval < 0'.
    """
    from underwatch.probes.spec import parse_spec

    parsed, is_counting = parse_spec(spec), count or by is not None
    if is_counting and limit:
        raise UnderwatchError("a count prints no hits for --limit to end: use --duration")
    show = None if is_counting else "*" if parsed.show is None else parsed.show
    name = f"{parsed.place[:80]}#{secrets.token_hex(2)}"  # Others may probe the same place.
    view = LiveView(Console(file=sys.stdout))
    with connect(socket) as guest, guest.probes(vmlinuz=vmlinuz, debug_info=debug_info) as probes:
        events = _events(guest, duration)
        armed = probes.add(
            parsed.place,
            when=parsed.when,
            show=show,
            returns=parsed.returns,
            by=by,
            pid=pid,
            descendants=descendants,
            name=name,
        )
        shown = 0
        with suppress(KeyboardInterrupt, SystemExit):  # That is the way to end it.
            say(f"probing {parsed.place}; Ctrl-C stops")
            for event in events:
                if event.type == "probe.hit" and event.probe == name:
                    event = Event(event, probe=parsed.place)
                    print(json_line(event), end="", flush=True) if as_json else view.show(event)
                    if (shown := shown + 1) == limit:
                        break
                elif event.type == "lost":
                    LiveView().show(event)
        if is_counting:
            _print_counts(armed, by, as_json)


def _events(guest: Guest, duration: float | None) -> Iterator[Event]:
    """From now on, until this boot ends. `duration` starts when the first is asked for."""
    events = guest.follow(past=False)

    def take() -> Iterator[Event]:
        deadline = time.monotonic() + (float("inf") if duration is None else duration)
        for event in events:
            if event.type in ("shutdown", "boot") or time.monotonic() > deadline:
                return
            yield event

    return take()


def _print_counts(armed: "Probe", by: str | None, as_json: bool) -> None:
    counts, tally = (
        armed.counts(),
        sorted(armed.tally().items() if by else (), key=lambda row: -row[1]),
    )
    if as_json:
        rows = {"by": [{"value": key, "count": count} for key, count in tally]} if by else {}
        print_json(counts._asdict() | rows)
        return
    for key, count in tally:
        print(f"{count:12,}  {by} = {key}")
    missed = f", {counts.missed:,} missed" if counts.missed else ""
    print(f"{counted(counts.hits, 'hit')}, {counts.matches:,} matched{missed}")


def guard(
    read_only: Paths = None,
    append_only: Paths = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Leave open: modules, kexec, raw-memory, raw-disk."),
    ] = None,
    lift: Annotated[bool, typer.Option("--lift", help="End the guard, for all files.")] = False,
    socket: SocketOption = None,
) -> None:
    """Protect files in the guest, from root too, until it boots again. Returns once in force."""
    if lift and (read_only or append_only or allow):
        raise UnderwatchError("--lift ends the guard for all files: give it alone")
    with connect(socket) as guest:
        if lift:
            print("the guard is lifted" if guest.lift_guard() else "nothing was guarded")
        else:
            guest.guard(read_only=read_only or (), append_only=append_only or (), allow=allow or ())

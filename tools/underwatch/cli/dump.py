"""`underwatch dump`: the guest's RAM, or one process's, in a file."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from underwatch.cli.common import JsonOption, KernelOption, SocketOption, print_json, warn
from underwatch.cli.progress import StepDisplay
from underwatch.cli.respond import PidOption, SpaceOption
from underwatch.errors import UnderwatchError
from underwatch.orders.errors import LinkError
from underwatch.sockets import connect
from underwatch.text import printable
from underwatch.units import MIB

_RESUME = "the same command resumes the dump"


class _Meter:
    """A running figure on a terminal, and elsewhere a line for each tenth."""

    def __init__(self, display: StepDisplay, terminal: bool) -> None:
        self._display, self._terminal = display, terminal
        self.started = False

    def show(self, done: int, total: int) -> None:
        self.started = True
        percent = 100 * done // total
        size = f"{total // MIB} MiB" if total >= MIB else f"{total // 1024} KiB"
        if self._terminal:
            self._display.show(f"copying memory: {percent}% of {size}")
        else:
            self._display.show(f"copying memory, {percent - percent % 10}% of {size}")


def dump(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to put it.")],
    format: Annotated[
        str, typer.Option("--format", metavar="elf|lime|raw", help="By default an ELF core.")
    ] = "elf",
    live: Annotated[
        bool, typer.Option("--live", help="Let the guest run. The image is then not consistent.")
    ] = False,
    checkpoint: Annotated[
        bool,
        typer.Option(
            "--checkpoint",
            help="Let the guest run, and copy the newest checkpoint, or one taken for the purpose.",
        ),
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace FILE, or a part that cannot be resumed.")
    ] = False,
    space: SpaceOption = None,
    pid: PidOption = None,
    vmlinuz: KernelOption = None,
    socket: SocketOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy the guest's RAM to a file, or with --space or --pid one process's.

    After an interruption, the same command resumes a dump of the whole guest.
    """
    whole = space is None and pid is None
    if not whole and (live or checkpoint or format != "elf"):
        option = "--live" if live else "--checkpoint" if checkpoint else f"--format {format}"
        raise UnderwatchError(
            f"{option} is for the whole guest, and a process is dumped to an ELF core during a"
            " pause: leave it out"
        )
    console = Console(stderr=True)
    with connect(socket) as guest, closing(StepDisplay(console)) as display:
        meter = _Meter(display, console.is_terminal)
        options = {
            "force": force,
            "vmlinuz": vmlinuz,
            "progress": display.show,
            "on_copied": meter.show,
        }
        try:
            if whole:
                result = guest.dump(
                    file, format=format, live=live, checkpoint=checkpoint, **options
                )
            else:
                result = guest.dump_process(file, space=space, pid=pid, **options)
        except (KeyboardInterrupt, LinkError, OSError) as error:
            if not (whole and meter.started):
                raise
            raise _unfinished(error) from error
    for warning in result.warnings:
        warn(warning)
    if as_json:
        print_json(asdict(result) | {"path": str(result.path)})
        return
    print(
        f"{printable(str(file))}: {result.ram / MIB:,.1f} MiB of RAM,"
        f" {'partly verified' if result.unverified else 'verified'},"
        f" for {result.link_bytes:,} link bytes\nSHA-256 {result.sha256}"
    )


class _InterruptedError(UnderwatchError):
    exit_status = 130  # As for any other Ctrl-C.


def _unfinished(error: BaseException) -> UnderwatchError:
    if isinstance(error, KeyboardInterrupt):
        return _InterruptedError(f"interrupted: {_RESUME}")
    return UnderwatchError(f"{getattr(error, 'strerror', None) or error}; {_RESUME}")

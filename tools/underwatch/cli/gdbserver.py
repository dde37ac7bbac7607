"""`underwatch gdbserver`: hand the guest to GDB."""

from contextlib import closing, suppress
from typing import Annotated

import typer
from rich.console import Console

from underwatch.cli.common import JsonOption, KernelOption, SocketOption, print_json, say
from underwatch.cli.progress import StepDisplay
from underwatch.sockets import connect


def gdbserver(
    port: Annotated[
        int, typer.Option(metavar="N", help="The port on 127.0.0.1, or 0 for any.")
    ] = 1234,
    vmlinuz: KernelOption = None,
    no_symbols: Annotated[
        bool, typer.Option("--no-symbols", help="Do not look for a Linux kernel.")
    ] = False,
    socket: SocketOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let GDB debug the guest, with the kernel's symbols, until interrupted."""
    with connect(socket) as guest:
        with closing(StepDisplay(Console(stderr=True))) as display:
            server = guest.gdbserver(
                port=port,
                symbols=not no_symbols,
                vmlinuz=vmlinuz,
                progress=display.show,
                on_message=say,
            )
        # A signal is the only way to end it, so it is no failure.
        with server, suppress(KeyboardInterrupt, SystemExit):
            say("listening until Ctrl-C; in another terminal, run:")
            if as_json:
                print_json({"host": server.host, "port": server.port, "command": server.command})
            else:
                print(server.command, flush=True)
            server.wait()

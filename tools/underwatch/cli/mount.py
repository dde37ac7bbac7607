"""`underwatch mount`: live memory as a file."""

from pathlib import Path
from typing import Annotated

import typer

from underwatch.cli.common import SocketOption, say, warn
from underwatch.sockets import connect


def mount(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An empty folder, or a new one.")],
    zero_holes: Annotated[
        bool, typer.Option("--zero-holes", help="Read what is not RAM as zeros, not as an error.")
    ] = False,
    socket: SocketOption = None,
) -> None:
    """Offer live physical memory as the read-only file DIR/memory, until interrupted."""
    with connect(socket) as guest, guest.mount(folder, zero_holes=zero_holes) as mounted:
        try:
            say(f"live memory is at {mounted.path}; Ctrl-C unmounts it")
            mounted.wait()
        except KeyboardInterrupt:
            pass
    if mounted.error:
        warn(f"a read failed: {mounted.error}")
    say(f"unmounted after {mounted.pages_read:,} page reads")

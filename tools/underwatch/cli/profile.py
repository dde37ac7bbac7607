"""`underwatch profile`: what other tools need to know of the guest's kernel."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from underwatch.cli.common import JsonOption, KernelOption, SocketOption, print_json, warn
from underwatch.cli.progress import StepDisplay
from underwatch.sockets import connect
from underwatch.text import printable


def profile(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if need be.")],
    vmlinuz: KernelOption = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace files that are not of this kernel.")
    ] = False,
    socket: SocketOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the kernel's symbols and types for Volatility 3, libvmi, drgn and GDB."""
    with connect(socket) as guest, closing(StepDisplay(Console(stderr=True))) as display:
        written = guest.write_profile(folder, vmlinuz=vmlinuz, force=force, progress=display.show)
    for warning in written.warnings:
        warn(warning)
    if as_json:
        files = {kind: str(path) for kind, path in written.files.items()}
        facts = {"kernel": written.kernel, "slide": hex(written.slide), "source": "guest kernel"}
        print_json(facts | {"files": files, "warnings": written.warnings})
        return
    print(f"Linux {printable(written.kernel)}, by the guest kernel's own tables:")
    for path in written.files.values():
        print(printable(str(path)))

"""`underwatch setup`: prepare what `run` would prepare on first use."""

from contextlib import closing
from typing import Annotated

import typer
from rich.console import Console

from underwatch.cli.progress import StepDisplay
from underwatch.emulator import assembly
from underwatch.emulator.options import Options
from underwatch.paths import cache_dir


def setup(
    emulator: Annotated[
        str, typer.Option(metavar="bochs|qemu", help="The emulator to prepare.")
    ] = Options.emulator,
    kernel: Annotated[
        list[str] | None,
        typer.Option(metavar="6.1|6.12", help="The kernel to fetch, by default 6.1. Repeatable."),
    ] = None,
    package: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Also fetch this set of Debian packages. Repeatable."),
    ] = None,
) -> None:
    """Prepare the emulator and the default guest, so that `run` needs no network."""
    with closing(StepDisplay(Console(stderr=True))) as steps:
        assembly.fill_cache(emulator, kernel or [], package or [], steps.show)
    typer.echo(f"underwatch: ready, in {cache_dir()}", err=True)

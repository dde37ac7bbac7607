"""`underwatch trust`: the manifest of the programs that may use the network."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from underwatch.outputs import new_file


def trust(
    programs: Annotated[list[Path], typer.Argument(metavar="PROGRAM...")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Or standard output.")
    ] = None,
    root: Annotated[
        Path, typer.Option(metavar="DIR", help="A copy or a mount of the machine's files.")
    ] = Path("/"),
    library: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="One that they open. Repeatable.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="ADDRESS[:PORT]", help="Limit them to such peers. Repeatable."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the file.")] = False,
) -> None:
    """Hash programs, with their loader and libraries, into a manifest for --trust."""
    from underwatch.trust import build_manifest

    manifest = build_manifest(
        programs, root=root, libraries=library or (), destinations=allow or None
    )
    if output is None:
        sys.stdout.write(manifest.spell())
        return
    with new_file(output, force=force) as draft:
        draft.write_text(manifest.spell(), "utf-8")

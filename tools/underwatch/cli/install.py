"""`underwatch install`, `uninstall`, `image` and `sign`: Underwatch on a real machine."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from underwatch import installing
from underwatch.errors import UnderwatchError
from underwatch.text import printable

Target = Annotated[
    Path,
    typer.Argument(
        metavar="FOLDER|IMAGE",
        readable=False,
        help="Where the EFI system partition is mounted, such as /boot/efi; or a raw disk image.",
    ),
]
Output = Annotated[Path, typer.Option("-o", "--output", metavar="FILE", readable=False)]
Partition = Annotated[int | None, typer.Option(metavar="N", help="Which, if an image has several.")]
Next = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="The operating system's loader. Default: the one in use."),
]
Setting = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="Set this in underwatch.conf. Repeatable."),
]
Settings = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Start from this underwatch.conf.")
]
_KEY = typer.Option(metavar="FILE", help="Sign for Secure Boot with this private key, in PEM.")
_CERT = typer.Option(metavar="FILE", help="The key's certificate, in PEM.")
DryRun = Annotated[bool, typer.Option("-n", "--dry-run", help="Only show the plan.")]
Yes = Annotated[bool, typer.Option("-y", "--yes", help="Carry the plan out without asking.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite the file if it exists.")]


def install(
    target: Target,
    next: Next = None,
    setting: Setting = None,
    settings: Settings = None,
    start: Annotated[
        str | None,
        typer.Option(
            metavar="entry|once|fallback|manual",
            help="How the firmware finds it. Default: entry on the running machine, fallback in "
            "an image, and else manual.",
        ),
    ] = None,
    key: Annotated[Path | None, _KEY] = None,
    cert: Annotated[Path | None, _CERT] = None,
    partition: Partition = None,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Put Underwatch on an EFI system partition, or update it or its settings there."""
    plan = installing.plan_install(
        target,
        next=next,
        setting=setting or (),
        settings=settings,
        start=start,
        key=key,
        cert=cert,
        partition=partition,
    )
    _carry_out(plan, dry_run=dry_run, yes=yes)


def uninstall(
    target: Target, partition: Partition = None, dry_run: DryRun = False, yes: Yes = False
) -> None:
    """Take Underwatch off an EFI system partition, with its settings and its boot entry."""
    _carry_out(installing.plan_uninstall(target, partition=partition), dry_run=dry_run, yes=yes)


def image(
    output: Output,
    next: Next = None,
    setting: Setting = None,
    settings: Settings = None,
    check: Annotated[
        bool, typer.Option("--check", help="The stick only reports whether a machine is suitable.")
    ] = False,
    key: Annotated[Path | None, _KEY] = None,
    cert: Annotated[Path | None, _CERT] = None,
    dry_run: DryRun = False,
    force: Force = False,
) -> None:
    """Make the image of a USB stick that boots a machine's own system under Underwatch."""
    plan = installing.plan_image(
        output,
        next=next,
        setting=setting or (),
        settings=settings,
        check=check,
        key=key,
        cert=cert,
        force=force,
    )
    _carry_out(plan, dry_run=dry_run, yes=True)


def sign(
    settings: Annotated[Path, typer.Argument(metavar="SETTINGS", help="An underwatch.conf.")],
    output: Output,
    key: Annotated[Path, _KEY],
    cert: Annotated[Path, _CERT],
    force: Force = False,
) -> None:
    """Make an underwatch.efi that is signed for Secure Boot, with its settings inside."""
    installing.sign(settings, output, key=key, cert=cert, force=force)


def _carry_out(plan: installing.InstallPlan, *, dry_run: bool, yes: bool) -> None:
    print("\n".join(map(printable, str(plan).splitlines())), flush=True)
    if dry_run or not plan.steps:
        return
    if not (yes or _is_confirmed()):
        raise UnderwatchError("nothing was changed: to carry the plan out, pass --yes")
    plan.apply()
    print("Done.")


def _is_confirmed() -> bool:
    if not sys.stdin.isatty():
        return False
    print("Carry this out? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")

"""`underwatch check-windows`: does this Windows image run under the hypervisor?"""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from underwatch.cli.common import JsonOption, print_json
from underwatch.cli.progress import StepDisplay
from underwatch.installing import windows
from underwatch.text import printable

STATUS = {"runs": 0, "fails": 1, "inconclusive": 3}
_ENDINGS = {"running": "still running", "power-off": "powered off", "failure": "failed"}


def check_windows(
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="A raw image of the whole disk.")],
    seconds: Annotated[
        float, typer.Option(metavar="N", help="How long each boot may run, in wall time.")
    ] = windows.DEFAULT_SECONDS,
    keep: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Put the log and the last screens here.")
    ] = None,
    emulator: Annotated[str, typer.Option(metavar="qemu|bochs", help="AMD-V, or VT-x.")] = "qemu",
    controller: Annotated[
        str | None, typer.Option(metavar="ide|ahci|nvme", help="One that the image can boot from.")
    ] = None,
    memory: Annotated[int, typer.Option(metavar="MIB")] = windows.DEFAULT_MEMORY,
    cpus: Annotated[int, typer.Option(metavar="N")] = 2,
    as_json: JsonOption = False,
) -> None:
    """Boot a Windows disk image natively and under Underwatch, without changing it.

    The status is 0 if it runs, 1 if it fails only under Underwatch, and 3 if that is not clear.
    """
    with closing(StepDisplay(Console(stderr=True))) as steps:
        result = windows.check_windows(
            image,
            seconds=seconds,
            keep=keep,
            emulator=emulator,
            controller=controller,
            memory=memory,
            cpus=cpus,
            progress=steps.show,
        )
    if as_json:
        print_json(result.as_json())
    else:
        watched = result.watched
        alerts = ", ".join(f"{count} {kind}" for kind, count in watched.alerts.items())
        lines = [
            f"native:  {_describe(result.native)}",
            f"watched: {_describe(watched)}",
            f"log:     {watched.address_spaces} address spaces, {watched.heartbeats} heartbeats, "
            f"alerts: {alerts or 'none'}",
            f"{result.verdict}: {result.reason}",
        ]
        print("\n".join(map(printable, lines)))
    raise typer.Exit(STATUS[result.verdict])


def _describe(boot: windows.TrialBoot) -> str:
    facts = [f"{_ENDINGS.get(boot.ending, boot.ending)} after {boot.seconds:.0f} s", boot.failure]
    if boot.reached:
        facts.append(f"furthest seen: {boot.reached}")
    if boot.bytes_read is not None and boot.bytes_written is not None:
        facts.append(f"read {boot.bytes_read >> 20} MiB, wrote {boot.bytes_written >> 20} MiB")
    return "; ".join(filter(None, [*facts, boot.screenshot]))

"""`underwatch working-set` and `cache-sim`: what more memory or a second cache would save."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.bar import Bar
from rich.console import Console
from rich.table import Table

from underwatch.cache import WorkingSet, estimate_working_set, simulate_cache
from underwatch.cache.placement import DEFAULT_SIZES
from underwatch.cache.plot import check_target, plot_curve
from underwatch.cli.common import JsonOption, print_json
from underwatch.cli.events import LogsArgument, SinceOption, UntilOption
from underwatch.cli.live import LiveView
from underwatch.errors import UnderwatchError
from underwatch.log import Event, Notice, read_log
from underwatch.log.event import counted

_LINES = 16
_BAR_WIDTH = 50


def working_set(
    logs: LogsArgument,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the curve: .svg, .png or .pdf.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite that file.")] = False,
    since: SinceOption = None,
    until: UntilOption = None,
    json: JsonOption = False,
) -> None:
    """Estimate how much more memory would end a guest's thrashing."""
    if plot:
        check_target(plot, force=force)
    found = estimate_working_set(_events(logs, since, until))
    if plot:
        plot_curve(found, plot)
    if json:
        print_json(found._asdict())
    elif not found.extra_mib:
        print(f"no thrashing: {counted(found.misses, 'page')} had to be read again")
    else:
        Console().print(_curve_table(found))
        print(
            f"{found.extra_mib} MiB more would end the thrashing: "
            f"{found.misses:,} of {found.misses + found.first_reads:,} pages read had been evicted"
        )


def cache_sim(
    logs: LogsArgument,
    sizes: Annotated[
        str, typer.Option(metavar="MIB,...", help="The sizes of cache to try.")
    ] = ",".join(map(str, DEFAULT_SIZES)),
    since: SinceOption = None,
    until: UntilOption = None,
    json: JsonOption = False,
) -> None:
    """Compare a second cache that takes pages as they are read with one that takes evicted ones."""
    if not re.fullmatch(r"\s*\d{1,9}(\s*,\s*\d{1,9})*\s*", sizes):
        raise UnderwatchError(f"--sizes is {sizes!r}: give whole MiB, such as 32,64,128")
    ratios = simulate_cache(_events(logs, since, until), map(int, sizes.split(",")))
    if json:
        print_json([ratio._asdict() for ratio in ratios])
        return
    print(f"hits among {counted(ratios[0].reads, 'page')} read")
    print(f"{'MiB':>7} {'demand':>8} {'eviction':>9}")
    for ratio in ratios:
        print(f"{ratio.mib:7} {ratio.demand:8.1%} {ratio.eviction:9.1%}")


def _events(logs: list[Path], since: str | None, until: str | None) -> Iterator[Event]:
    view, lost = LiveView(), 0
    for event in read_log(logs, ["cache", "lost"], since, until, on_notice=view.notice):
        lost += event.count if event.type == "lost" else 0
        yield event
    if lost:
        advice = "record with --lossless or a faster link"
        view.notice(
            Notice("damage", f"{counted(lost, 'event')} lost, so this may be off: {advice}")
        )


def _curve_table(found: WorkingSet) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in ("more MiB", "misses", ""):
        table.add_column(heading, justify="right")
    step = math.ceil(len(found.curve) / _LINES)
    for mib in range(0, len(found.curve) + step - 1, step):
        share = found.curve[min(mib, len(found.curve) - 1)]
        table.add_row(str(mib), f"{share:.0%}", Bar(1, 0, share, width=_BAR_WIDTH))
    return table

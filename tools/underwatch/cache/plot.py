"""Draws a miss-ratio curve into a file."""

from pathlib import Path

from underwatch.cache.working_set import WorkingSet
from underwatch.errors import UnderwatchError
from underwatch.extras import require

FORMATS = (".svg", ".png", ".pdf")


def check_target(path: Path, *, force: bool) -> None:
    require("matplotlib", extra="plot")
    if path.suffix.lower() not in FORMATS:
        raise UnderwatchError(f"--plot {path} has no known format: end it in {', '.join(FORMATS)}")
    if path.exists() and not force:
        raise UnderwatchError(f"{path} exists: choose another name, or pass --force")


def plot_curve(found: WorkingSet, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    shares = [100 * share for share in found.curve] + [0.0] * (len(found.curve) // 8 + 1)
    axes.plot(shares)
    if found.extra_mib:
        axes.axvline(found.extra_mib, color="grey", linestyle="--", label=f"{found.extra_mib} MiB")
        axes.legend()
    axes.set(xlabel="More memory, MiB", ylabel="Misses that remain, %", xlim=0, ylim=(0, 105))
    axes.set_title(f"{found.misses:,} pages were read again after their eviction")
    figure.savefig(path)

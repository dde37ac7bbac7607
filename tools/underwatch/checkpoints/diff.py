"""What has changed since a checkpoint."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from underwatch.checkpoints.views import NOW, kept_disk
from underwatch.errors import UnderwatchError
from underwatch.units import PAGE_SIZE

if TYPE_CHECKING:
    from underwatch.guest import Guest

_SECTORS_A_DEVICE = 1 << 48
_SYNC_PATIENCE = 120  # seconds
_NOT_SYNCED = "files are as the disk has them: the guest may be keeping later changes in its cache"


class File(NamedTuple):
    device: int
    partition: int
    path: str
    change: str
    kind: str


@dataclass
class Diff:
    checkpoint: int
    pages: list[range]
    """The physical addresses of the pages that differ."""
    sectors: dict[int, list[range]]
    """For each device, the sectors that were written."""
    files: list[File] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        """What `underwatch diff --json` prints."""
        pages = [{"address": hex(run.start), "pages": len(run) // PAGE_SIZE} for run in self.pages]
        sectors = [
            {"device": device, "sector": run.start, "sectors": len(run)}
            for device, runs in self.sectors.items()
            for run in runs
        ]
        return {
            "checkpoint": self.checkpoint,
            "pages": sum(len(run) for run in self.pages) // PAGE_SIZE,
            "sectors": sum(run["sectors"] for run in sectors),
            "page_runs": pages,
            "sector_runs": sectors,
            "files": [file._asdict() for file in self.files],
            "warnings": self.warnings,
        }


def find_changes(guest: "Guest", number: int, files: bool, sync: bool) -> Diff:
    is_synced = files and sync and try_to_sync(guest)
    with guest.paused():
        pages = [range(run.start * PAGE_SIZE, run.stop * PAGE_SIZE) for run in _runs(guest, False)]
        sectors = defaultdict(list)
        for run in _runs(guest, True):
            device, start = divmod(run.start, _SECTORS_A_DEVICE)
            sectors[device].append(range(start, start + len(run)))
        diff = Diff(number, pages, dict(sectors))
        for device in diff.sectors if files else ():
            _add_files(guest, diff, device)
    if files and not is_synced:
        diff.warnings.append(_NOT_SYNCED)
    return diff


def try_to_sync(guest: "Guest") -> bool:
    """Only an emulated guest that is running can be made to."""
    run = getattr(guest, "exec", None)
    try:
        return bool(
            run
            and not guest.order("poll")["paused"]
            and run(["sync"], timeout=_SYNC_PATIENCE).status == 0
        )
    except UnderwatchError:
        return False


def _runs(guest: "Guest", on_disk: bool) -> list[range]:
    runs: list[range] = []
    cursor = 0
    while True:
        answer = guest.order("changes", on_disk=on_disk, cursor=cursor)
        for start, count in zip(answer["runs"][::2], answer["runs"][1::2], strict=True):
            first = runs.pop().start if runs and runs[-1].stop == start else start
            runs.append(range(first, start + count))
        if not (cursor := answer["next"]):
            return runs


def _add_files(guest: "Guest", diff: Diff, device: int) -> None:
    from underwatch.checkpoints.files import changed_files

    before, after = (kept_disk(guest, number, device).read for number in (diff.checkpoint, NOW))
    found = changed_files(
        before,
        after,
        diff.sectors[device],
        lambda text: diff.warnings.append(f"device {device}: {text}"),
    )
    diff.files += [File(device, *change) for change in found]

"""Which files on a disk's ext2, ext3 and ext4 file systems changed since a checkpoint."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from underwatch.checkpoints.cached_disk import CachedDisk, Reader
from underwatch.checkpoints.limits import Budget, ExhaustedError, Warnings
from underwatch.checkpoints.partitions import WHOLE_DISK, Partition, Table
from underwatch.checkpoints.runs import Runs, covering
from underwatch.units import SECTOR

__all__ = ["FileChange", "Reader", "changed_files"]


class FileChange(NamedTuple):
    partition: int  # As Linux numbers it, or 0 if the file system fills the disk.
    path: str  # From that file system's root, escaped as text in events is.
    change: Literal["added", "removed", "modified"]
    kind: str  # "file", "folder", "link" or "other".


def changed_files(
    before: Reader, after: Reader, written: Sequence[range], warn: Callable[[str], object]
) -> list[FileChange]:
    """`written` holds the only sectors in which the views may differ, as sorted ranges.

    Whatever cannot be compared gets a warning. Only a reader's LinkError is raised.
    """
    sectors, budget = Runs(written), Budget()
    if not sectors.runs:
        return []
    shared: dict[int, bytes] = {}
    old, new = (CachedDisk(reader, sectors, shared, budget) for reader in (before, after))
    changes: list[FileChange] = []
    for partition in _partitions(old, new, Warnings("the disk", warn)):
        if sectors.touches(partition.sectors):
            subject = f"partition {partition.number}" if partition.number else "the disk"
            warnings = Warnings(subject, warn)
            try:
                with warnings.reading("its file system"):
                    _compare(old, new, partition, sectors, warnings, changes)
            except ExhaustedError:
                warnings.give("there is too much to compare, so changes are missing", always=True)
    return sorted(changes)


def _partitions(before: CachedDisk, after: CachedDisk, warnings: Warnings) -> list[Partition]:
    """Those of either view: a guest goes on using a partition that its table has lost."""
    old, new = Table(before, warnings), Table(after, warnings)
    if old.raw != new.raw:
        warnings.give("its partition table changed")
    by_start: dict[int, Partition] = {}
    for number, sectors in (old.partitions or [WHOLE_DISK]) + new.partitions:
        known = by_start.get(sectors.start, Partition(number, sectors))
        end = max(sectors.stop, known.sectors.stop)
        by_start[sectors.start] = Partition(known.number, range(sectors.start, end))
    return sorted(by_start.values(), key=lambda partition: partition.number)


def _compare(
    before: CachedDisk,
    after: CachedDisk,
    partition: Partition,
    written: Runs,
    warnings: Warnings,
    changes: list[FileChange],
) -> None:
    """Adds to `changes`, even if it then raises."""
    # These load the ext4 library, which no other command needs.
    from underwatch.checkpoints.ext_diff import Diff
    from underwatch.checkpoints.ext_volume import Volume, Window, superblock

    windows = Window(before, partition.sectors), Window(after, partition.sectors)
    was_ext, is_ext = (superblock(window) is not None for window in windows)
    if not (was_ext and is_ext):
        problem = "was written, but holds no ext2, ext3 or ext4 file system"
        if was_ext or is_ext:
            problem = "its file system " + ("was destroyed" if was_ext else "is new")
        warnings.give(f"{problem}, so no files are listed")
        return
    old, new = map(Volume, windows)
    if old.identity != new.identity:
        warnings.give("its file system was replaced, so no files are listed")
        return
    start = partition.sectors.start
    blocks = Runs(
        covering(range(run.start - start, run.stop - start), old.block_size // SECTOR)
        for run in written.within(partition.sectors)
    )
    diff = Diff(old, new, blocks, warnings)
    try:
        diff.run()
    finally:
        changes += (FileChange(partition.number, path, *how) for path, how in diff.changes.items())

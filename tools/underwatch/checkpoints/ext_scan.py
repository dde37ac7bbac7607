"""Finds the inodes that changed, from the blocks that were written.

Only those that existed before count: a new one shows as a new entry in a folder.
"""

from collections.abc import Iterator
from itertools import chain, islice

from underwatch.checkpoints.ext_inode import Inode
from underwatch.checkpoints.ext_volume import RESIZE, Volume
from underwatch.checkpoints.limits import Warnings
from underwatch.checkpoints.runs import Runs, covering

# How far to look for the owner of a block that was written while its inode was not. This is a
# megabyte of tables, and a minute and a half on the slowest link.
MAX_SEARCHED = 4096


class Scan:
    def __init__(self, before: Volume, after: Volume, written: Runs, warnings: Warnings) -> None:
        """`written` is in blocks."""
        self.modified: set[int] = set()
        self.folders: set[int] = set()  # Those whose entries may differ.
        self._before, self._after = before, after
        self._written, self._warnings = written, warnings
        self._examined = {RESIZE}  # Its map is megabytes long, and leads only to bookkeeping.
        self._unexplained = Runs(written.runs)

    def run(self) -> None:
        for blocks in self._before.bookkeeping():
            self._explain(blocks)
        for group in self._before.groups:
            with self._warnings.reading(f"the inodes of group {group}"):
                for number in self._written_inodes(group):
                    self._examine(number)
        with self._warnings.reading("the block bitmaps"):
            self._find_owners()

    def _written_inodes(self, group: int) -> Iterator[int]:
        volume = self._before
        table, used = volume.table(group), volume.used_inodes(group)
        moved = group not in self._after.groups or self._after.table(group) != table
        per_block = volume.block_size // volume.inode_size
        for run in [table] if moved else self._written.within(table):
            volume.budget.spend()
            first = (run.start - table.start) * per_block
            if numbers := used[first : first + len(run) * per_block]:
                # One long read is quicker than many short ones.
                volume.window.at(volume.place(numbers[0]), len(numbers) * volume.inode_size)
            yield from numbers

    def _find_owners(self) -> None:
        """A write past the file system, to a swap file say, leaves the inode as it was."""
        volume = self._before
        self._unexplained = left = Runs(
            part for run in self._unexplained.runs for part in volume.allocated(run)
        )
        if not left.runs:
            return
        near = volume.group_of(left.runs[0].start)
        groups = sorted(volume.groups, key=lambda group: abs(group - near))
        others = (number for group in groups for number in volume.used_inodes(group))
        for number in chain(sorted(volume.internal), islice(others, MAX_SEARCHED)):
            if not left.runs:
                return
            self._examine(number)
        if count := sum(map(len, left.runs)):
            self._warnings.give(
                f"no file was found for {count} of the written blocks (the first is "
                f"{left.runs[0].start}), so a change may be missing"
            )

    def _examine(self, number: int) -> None:
        if number in self._examined:
            return
        self._examined.add(number)
        with self._warnings.reading(f"inode {number}"):
            old = Inode(self._before, number)
            if not old.exists:
                return
            is_internal = number in self._before.internal or old.holds_xattr
            if not is_internal:
                self._compare(old)
            elif not self._unexplained.runs:
                return
            self._explain(old.xattr_block)
            for piece in old.pieces:
                self._explain(piece.blocks)
                if not is_internal and self._written.touches(piece.blocks):
                    (self.folders if old.is_folder else self.modified).add(number)

    def _compare(self, old: Inode) -> None:
        new = Inode(self._after, old.number)
        if old.raw == new.raw and not self._written.touches(old.xattr_block):
            return
        if old.is_folder and old.layout != new.layout:
            self.folders.add(old.number)
        self.modified.add(old.number)  # It stays so if its attributes cannot be read.
        if not old.differs(new):
            self.modified.remove(old.number)

    def _explain(self, blocks: range) -> None:
        if blocks:
            size = self._before.cluster
            clusters = covering(blocks, size)
            self._unexplained.remove(range(clusters.start * size, clusters.stop * size))

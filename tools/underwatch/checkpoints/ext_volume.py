"""One view of an ext2, ext3 or ext4 file system: where its groups, tables and inodes are.

The layout is in the kernel's Documentation/filesystems/ext4/.
"""

import ctypes
import io
import re
from collections.abc import Iterator
from typing import Any

import ext4
from ext4 import EXT4_BG
from ext4 import EXT4_FEATURE_COMPAT as COMPAT
from ext4 import EXT4_FEATURE_INCOMPAT as INCOMPAT
from ext4 import EXT4_FEATURE_RO_COMPAT as RO_COMPAT

from underwatch.checkpoints.cached_disk import CachedDisk
from underwatch.checkpoints.limits import DamageError
from underwatch.checkpoints.runs import covering
from underwatch.units import SECTOR

ROOT = 2
RESIZE = 7
_SUPERBLOCK = 1024
_MAGIC = 0xEF53
_MAX_LOG_BLOCK = 6
_MAX_LOG_CLUSTER = 20
_MIN_INODE = 128
_MIN_DESCRIPTOR = 32
_RESERVED_INODES = range(1, 11)
_MAX_GROUPS = 1 << 19  # 64 TiB, with blocks of 4 KiB.
_ORPHAN_FILE = 3  # The library counts s_orphan_file_inum among s_reserved.
_PARSE_MEMORY = 256 << 20
_STEPS_PER_STRUCTURE = 4


class Window:
    """A partition, as the stream that the library reads."""

    def __init__(self, disk: CachedDisk, sectors: range) -> None:
        self.budget = disk.budget
        self.reads_left = 0  # The library would follow a loop of extents for ever.
        self._disk, self._start = disk, sectors.start * SECTOR
        self._size, self._cursor = (sectors.stop - sectors.start) * SECTOR, 0

    def at(self, offset: int, size: int) -> bytes:
        if offset + size > self._size:
            raise DamageError("it reaches past the partition's end")
        return self._disk.read(self._start + offset, size)

    def peek(self, size: int = 0) -> bytes:
        self.budget.spend(_STEPS_PER_STRUCTURE)
        self.reads_left -= 1
        if self.reads_left < 0:
            raise DamageError("it has a loop, or too many parts")
        return self.at(self._cursor, size)

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self._cursor += size
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._cursor = offset + (0, self._cursor, self._size)[whence]
        return self._cursor

    def tell(self) -> int:
        return self._cursor


def superblock(window: Window) -> Any:
    """None if this is no ext file system."""
    data = window.at(_SUPERBLOCK, ctypes.sizeof(ext4.Superblock))
    found = ext4.Superblock.from_buffer_copy(data)
    is_ext = found.s_magic == _MAGIC and not found.s_feature_incompat & INCOMPAT.JOURNAL_DEV
    return found if is_ext else None


class Volume:
    def __init__(self, window: Window) -> None:
        self.window, self.budget = window, window.budget
        self._super = head = superblock(window)
        _check(head)
        self.block_size: int = _SUPERBLOCK << head.s_log_block_size
        self.inode_size: int = head.s_inode_size
        self.inodes_per_group: int = head.s_inodes_per_group
        shape = self.block_size, self.inode_size, self.inodes_per_group
        self.identity = bytes(head.s_uuid), head.s_mkfs_time, shape
        self.has_value_inodes = bool(head.s_feature_incompat & INCOMPAT.EA_INODE)
        self.cluster = 1 << _log_cluster(head)
        # The journal, quotas and the like: inodes that need no name.
        self.internal: set[int] = {
            *_RESERVED_INODES,
            head.s_journal_inum,
            head.s_usr_quota_inum,
            head.s_grp_quota_inum,
            head.s_prj_quota_inum,
            head.s_reserved[_ORPHAN_FILE],
        } - {0, ROOT}

        window.reads_left = 2 * _MAX_GROUPS + 1
        self._volume = ext4.Volume(window)
        # It would read such an attribute's value whole, whatever size that claims.
        self._volume.superblock.s_feature_incompat &= ~INCOMPAT.EA_INODE
        self._descriptors = self._volume.group_descriptors
        self.groups = range(len(self._descriptors))
        self._per_block: int = self.block_size // head.desc_size
        self._plain_blocks = -(-len(self.groups) // self._per_block)
        if head.s_feature_incompat & INCOMPAT.META_BG:
            self._plain_blocks = max(head.s_first_meta_bg, 1)
            self._find_scattered_descriptors()

    def place(self, number: int) -> int:
        """An inode's byte offset."""
        group, index = divmod(number - 1, self.inodes_per_group)
        if group not in self.groups:
            raise DamageError(f"there is no inode {number}")
        return self.table(group).start * self.block_size + index * self.inode_size

    def parse(self, number: int) -> Any:
        """The library's inode, with its extent tree. As a `File`, it reads nothing more."""
        self.window.reads_left = _PARSE_MEMORY // max(self.block_size, 4096)  # A block an extent.
        return ext4.File(self._volume, self.place(number), number)

    def table(self, group: int) -> range:
        start = self._descriptors[group].bg_inode_table
        return range(start, start - (-self.inodes_per_group * self.inode_size // self.block_size))

    def used_inodes(self, group: int) -> range:
        """Those ever used. The rest of the table may hold anything until Linux clears it."""
        first, descriptor = group * self.inodes_per_group + 1, self._descriptors[group]
        if self._is_blank(group, EXT4_BG.INODE_UNINIT):
            return range(first, first)
        unused = descriptor.bg_itable_unused if self._tracks_use() else 0
        return range(first, first + self.inodes_per_group - unused)

    def group_of(self, block: int) -> int:
        return int((block - self._super.s_first_data_block) // self._super.s_blocks_per_group)

    def bookkeeping(self) -> Iterator[range]:
        """The blocks that belong to no inode."""
        yield range(_SUPERBLOCK // self.block_size + 2)
        yield range(self._super.s_mmp_block, self._super.s_mmp_block + 1)
        copies = self._plain_blocks + self._super.s_reserved_gdt_blocks
        scattered = self._super.s_feature_incompat & INCOMPAT.META_BG
        for group, descriptor in enumerate(self._descriptors):
            size = 1 + copies if self._has_superblock(group) else 0
            if scattered and group % self._per_block in (0, 1, self._per_block - 1):
                size = max(size, 1)
            yield range(self._start(group), self._start(group) + size)
            yield range(descriptor.bg_block_bitmap, descriptor.bg_block_bitmap + 1)
            yield range(descriptor.bg_inode_bitmap, descriptor.bg_inode_bitmap + 1)
            yield self.table(group)

    def allocated(self, blocks: range) -> Iterator[range]:
        """The parts of `blocks` that the bitmaps show as in use."""
        first, last = self.group_of(blocks.start), self.group_of(blocks.stop - 1)
        for group in self.groups[max(first, 0) : last + 1]:
            self.budget.spend()
            if self._is_blank(group, EXT4_BG.BLOCK_UNINIT):
                continue
            base = self._start(group)
            end = min(blocks.stop - base, self._super.s_blocks_per_group)
            part = covering(range(max(blocks.start - base, 0), end), self.cluster)
            octets = covering(part, 8)
            bitmap = self._descriptors[group].bg_block_bitmap * self.block_size
            data = self.window.at(bitmap + octets.start, len(octets))
            bits = f"{int.from_bytes(data, 'little'):b}"[::-1][part.start % 8 :][: len(part)]
            for ones in re.finditer("1+", bits):
                self.budget.spend()
                start, stop = (base + (part.start + at) * self.cluster for at in ones.span())
                yield range(max(start, blocks.start), min(stop, blocks.stop))

    def _start(self, group: int) -> int:
        return int(self._super.s_first_data_block + group * self._super.s_blocks_per_group)

    def _tracks_use(self) -> bool:
        checksums = RO_COMPAT.GDT_CSUM | RO_COMPAT.METADATA_CSUM
        return bool(self._super.s_feature_ro_compat & checksums)

    def _is_blank(self, group: int, flag: int) -> bool:
        return self._tracks_use() and bool(self._descriptors[group].bg_flags & flag)

    def _has_superblock(self, group: int) -> bool:
        if self._super.s_feature_compat & COMPAT.SPARSE_SUPER2:
            return group in (0, *self._super.s_backup_bgs)
        if not group or not self._super.s_feature_ro_compat & RO_COMPAT.SPARSE_SUPER:
            return True
        return any(base**20 % group == 0 for base in (3, 5, 7))  # It is a power of one of them.

    def _find_scattered_descriptors(self) -> None:
        """The library knows nothing of meta_bg, which growing a file system may turn on."""
        for group in self.groups[self._plain_blocks * self._per_block :]:
            index = group % self._per_block
            block = self._start(group - index) + self._has_superblock(group - index)
            offset = block * self.block_size + index * self._super.desc_size
            self._descriptors[group] = ext4.BlockDescriptor(self._volume, offset, group)


def _check(head: Any) -> None:
    """The library trusts these numbers."""
    if not (
        head.s_log_block_size <= _MAX_LOG_BLOCK
        and 0 <= _log_cluster(head) <= _MAX_LOG_CLUSTER
        and _MIN_INODE <= head.s_inode_size <= (block_size := _SUPERBLOCK << head.s_log_block_size)
        and head.s_inode_size.bit_count() == 1
        and 0 < head.s_blocks_per_group <= 8 * block_size << _log_cluster(head)
        and 0 < head.s_inodes_per_group <= 8 * block_size
        and 0 < head.s_inodes_count <= _MAX_GROUPS * head.s_inodes_per_group
        and _MIN_DESCRIPTOR <= head.desc_size <= block_size
    ):
        raise DamageError("the superblock is damaged")


def _log_cluster(head: Any) -> int:
    """In blocks."""
    clustered = head.s_feature_ro_compat & RO_COMPAT.BIGALLOC
    return int(head.s_log_cluster_size - head.s_log_block_size) if clustered else 0

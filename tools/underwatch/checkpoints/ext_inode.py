"""An inode in one view: its attributes, its blocks and, for a folder, its entries.

The library has no block maps, which ext2 and ext3 use, and lists a folder only whole and only if
it is sound. So those two are read here.
"""

import ctypes
import stat
import struct
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import ext4
from ext4 import EXT4_FL, EXT4_FT

from underwatch.checkpoints.ext_volume import Volume
from underwatch.checkpoints.limits import DamageError
from underwatch.units import SECTOR

_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
_ENTRY = struct.Struct("<IHBB")
_POINTER = struct.Struct("<I")
_WHOLE_BLOCK = (0, 0xFFFF)  # An entry's length, if it fills a block of 64 KiB.
_DIRECT = 12
_MAX_EXTENT = 1 << 15  # A greater length marks an extent that is allocated but holds nothing.
_OLD_SIZE = 128
_XATTR_HEADER = 32  # It counts the inodes that share the block.
_INLINE_XATTR = "system.data"
_CHATTR_FLAGS = 0x238380FF  # What chattr can set, less what the kernel sets as a file grows.
_STEPS_PER_INODE = 8


class Entry(NamedTuple):
    name: bytes
    number: int
    may_be_folder: bool


class Piece(NamedTuple):
    blocks: range
    position: int | None = None  # In the file, in blocks. None for all but data.


class Inode:
    def __init__(self, volume: Volume, number: int) -> None:
        volume.budget.spend(_STEPS_PER_INODE)
        self._volume, self.number = volume, number
        self.raw = volume.window.at(volume.place(number), volume.inode_size)
        extra = int.from_bytes(self.raw[_OLD_SIZE:][:2], "little")
        fixed, self._tail = self.raw[: _OLD_SIZE + extra], self.raw[_OLD_SIZE + extra :]
        self._fields = it = ext4.Inode.from_buffer_copy(
            fixed.ljust(ctypes.sizeof(ext4.Inode), b"\0")
        )
        self.exists = bool(it.i_mode and it.i_links_count)
        self.kind = _KINDS.get(stat.S_IFMT(it.i_mode), "other")
        self.is_folder = self.exists and self.kind == "folder"
        self.holds_xattr = bool(it.i_flags & EXT4_FL.EA_INODE)
        self.is_inline = bool(it.i_flags & EXT4_FL.INLINE_DATA)
        self.names: int = 1 if self.is_folder else it.i_links_count
        self.xattr_block = range(it.i_file_acl, it.i_file_acl + bool(it.i_file_acl))

    @property
    def layout(self) -> tuple[object, ...]:
        """What says where its data is, or is the data."""
        it = self._fields
        return it.i_size, it.i_flags, bytes(it.i_block), self.is_inline and self._tail

    def differs(self, other: "Inode") -> bool:
        """Apart from what its blocks hold."""
        if self._summary() != other._summary():
            return True
        if self._raw_xattrs() == other._raw_xattrs():
            return False
        if self._volume.has_value_inodes and not (self.is_folder and self.is_inline):
            return True
        return self._xattrs() != other._xattrs()

    @cached_property
    def pieces(self) -> list[Piece]:
        it = self._fields
        is_short_link = self.kind == "link" and it.i_size < ctypes.sizeof(it.i_block)
        if self.is_inline or is_short_link or self.kind == "other":
            return []
        if it.i_flags & EXT4_FL.EXTENTS:
            return list(self._extents())
        pieces = list(self._mapped(it.i_block[:_DIRECT], 0, 0, seen := set[int]()))
        position = _DIRECT
        for depth, block in enumerate(it.i_block[_DIRECT:], 1):
            pieces += self._mapped([block], depth, position, seen)
            position += (self._volume.block_size // _POINTER.size) ** depth
        return pieces

    def folder_blocks(self) -> list[int]:
        end = self._fields.i_size // self._volume.block_size
        blocks: list[int] = []
        for run, position in self.pieces:
            if position is not None and position < end:
                self._volume.budget.spend(len(run[: end - position]))
                blocks += run[: end - position]
        return list(dict.fromkeys(blocks))

    def inline_entries(self) -> Iterator[Entry]:
        if self.is_inline:
            yield from self._entries(bytes(self._fields.i_block)[_POINTER.size :])
            yield from self._entries(self._all_xattrs().get(_INLINE_XATTR, b""))

    def entries_in(self, block: int) -> Iterator[Entry]:
        """An htree's index looks like unused entries, so it needs no care."""
        size = self._volume.block_size
        return self._entries(self._volume.window.at(block * size, size))

    def parent(self) -> int:
        """What `..`, the second entry, claims."""
        if self.is_inline:
            return int(self._fields.i_block[0])
        for run, position in self.pieces:
            if position == 0:
                data = self._volume.window.at(run.start * self._volume.block_size, SECTOR)
                return int(_ENTRY.unpack_from(data, _ENTRY.unpack_from(data)[1])[0])
        raise DamageError("it has no first block")

    def _summary(self) -> tuple[object, ...]:
        """Without the change time and the link count, which move when only its names do."""
        it, high = self._fields, self._fields.osd2.linux2
        owner = it.i_uid, high.l_i_uid_high, it.i_gid, high.l_i_gid_high, it.i_projid
        attributes = it.i_generation, self.exists, it.i_mode, owner, it.i_flags & _CHATTR_FLAGS
        if self.is_folder:
            return attributes
        return attributes, it.i_size, it.i_mtime, it.i_mtime_extra, bytes(it.i_block)

    def _raw_xattrs(self) -> tuple[bytes, ...]:
        size, window = self._volume.block_size, self._volume.window
        blocks = (window.at(block * size, size)[_XATTR_HEADER:] for block in self.xattr_block)
        return self._tail, *blocks

    def _all_xattrs(self) -> dict[str, bytes]:
        return dict(self._volume.parse(self.number).xattrs)

    def _xattrs(self) -> dict[str, bytes]:
        xattrs = self._all_xattrs()
        if self.is_folder:
            xattrs.pop(_INLINE_XATTR, None)
        return xattrs

    def _extents(self) -> Iterator[Piece]:
        parsed = self._volume.parse(self.number)
        for index in parsed.indices:
            yield Piece(range(index.ei_leaf, index.ei_leaf + 1))
        for extent in parsed.extents:
            # The library's own length is 0 for an extent of the greatest size.
            empty = extent.ee_len > _MAX_EXTENT
            blocks = range(extent.ee_start, extent.ee_start + extent.ee_len - empty * _MAX_EXTENT)
            yield Piece(blocks, None if empty else extent.ee_block)

    def _mapped(
        self, pointers: Iterable[int], depth: int, position: int, seen: set[int]
    ) -> Iterator[Piece]:
        size = self._volume.block_size
        for at, block in enumerate(pointers):
            if not block:
                continue
            self._volume.budget.spend(2)
            here = position + at * (size // _POINTER.size) ** depth
            yield Piece(range(block, block + 1), None if depth else here)
            if depth:
                if block in seen:
                    raise DamageError("its block map has a loop")
                seen.add(block)
                data = self._volume.window.at(block * size, size)
                self._volume.budget.spend(size // 64)
                below = (pointer for (pointer,) in _POINTER.iter_unpack(data))
                yield from self._mapped(below, depth - 1, here, seen)

    def _entries(self, data: bytes) -> Iterator[Entry]:
        at = 0
        while at + _ENTRY.size <= len(data):
            self._volume.budget.spend()
            number, length, name_size, kind = _ENTRY.unpack_from(data, at)
            if length in _WHOLE_BLOCK and len(data) == 1 << 16:
                length = len(data)
            if not _ENTRY.size + name_size <= length <= len(data) - at:
                raise DamageError("an entry is damaged")
            name = data[at + _ENTRY.size : at + _ENTRY.size + name_size]
            if number and name not in (b"", b".", b".."):
                yield Entry(name, number, kind in (EXT4_FT.UNKNOWN, EXT4_FT.DIR))
            at += length

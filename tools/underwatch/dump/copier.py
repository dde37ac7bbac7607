"""Makes a file agree with the guest's RAM, block by block, over a slow link.

The file itself is the record of progress. What it holds is compared by hash with what the
hypervisor sees, so a first copy, a resumed one and their verification are all the same work.

The hash is Poly1305, which takes the hypervisor a seventh of SHA-256's instructions. The guest sees
neither the key nor any tag, so one key can serve a whole dump, and the guest can make no collision.
"""

import hashlib
import os
import secrets
from collections.abc import Callable, Iterator

from cryptography.hazmat.primitives.poly1305 import Poly1305

from underwatch.dump.formats import Extent, Layout
from underwatch.dump.partial import write_at
from underwatch.errors import UnderwatchError
from underwatch.memory import Memory
from underwatch.units import PAGE_SIZE

BLOCK = 512 * PAGE_SIZE
_PIECE = 8 * PAGE_SIZE  # A block that differs is compared again in pieces, at 80 link bytes each.
_TRIES = 3

_ZERO_PAGE = bytes(PAGE_SIZE)
_KEY_SIZE, _TAG_SIZE = 32, 16


class Copier:
    def __init__(self, memory: Memory, fd: int, live: bool) -> None:
        self._memory, self._fd, self._live = memory, fd, live
        self._key = secrets.token_bytes(_KEY_SIZE)
        self.fetched = 0  # Bytes of RAM that crossed the link, before compression.

    def copy_all(self, layout: Layout, on_copied: Callable[[int, int], None]) -> int:
        """As `copy`. `on_copied` is told of the bytes that are done and the bytes in all."""
        done, unverified, total = 0, 0, layout.ram
        on_copied(done, total)
        for extent in layout.extents:
            for block in extent.split(BLOCK):
                unverified += self.copy(block)
                on_copied(done := done + block.size, total)
        return unverified

    def copy(self, block: Extent) -> int:
        """Returns how many of its bytes kept changing, and so could not be verified."""
        if not any(_used_pages(self._stored(block))):
            self._fetch(block)
        if self._is_stored(block, self._true_hash(block)):
            return 0
        return sum(piece.size for piece in block.split(_PIECE) if not self._mend(piece))

    def _mend(self, piece: Extent) -> bool:
        seen = [self._true_hash(piece)]
        while not self._is_stored(piece, seen[-1]):
            if len(seen) > _TRIES:
                # Devices write to memory even while the CPUs stand still.
                if self._live or len(set(seen)) > 1:
                    return False
                raise UnderwatchError(
                    f"the copy of the memory at {piece.address:#x} never matches the hypervisor's"
                    " hash: check the disk that it is written to"
                )
            self._fetch(piece)
            seen.append(self._true_hash(piece))
        return True

    def _fetch(self, extent: Extent) -> None:
        stored = self._stored(extent)
        for part in self._memory.parts(extent.address, extent.size):
            start = part.address - extent.address
            if part.content == "data":
                write_at(self._fd, extent.offset + start, part.data)
                self.fetched += part.size
            elif part.content == "zeros":
                # Only over what is stale, so that the file keeps its holes.
                for offset, page in _used_pages(stored[start : start + part.size]):
                    write_at(self._fd, extent.offset + start + offset, bytes(len(page)))
            else:
                raise UnderwatchError(
                    f"{part.address:#x} is in the memory map but cannot be read: report this fault"
                )

    def _stored(self, extent: Extent) -> bytes:
        return os.pread(self._fd, extent.size, extent.offset)

    def _is_stored(self, extent: Extent, true_hash: bytes) -> bool:
        """A hypervisor that knows no keys gives SHA-256."""
        key = self._key if len(true_hash) == _TAG_SIZE else b""
        return sparse_hash(self._stored(extent), key) == true_hash

    def _true_hash(self, extent: Extent) -> bytes:
        return self._memory.hash(extent.address, extent.size, sparse=True, key=self._key)


def sparse_hash(data: bytes, key: bytes = b"") -> bytes:
    """As the `hash` order makes it."""
    digest = Poly1305(key) if key else hashlib.sha256()
    for offset, page in _used_pages(data):
        digest.update(offset.to_bytes(8, "little"))
        digest.update(page)
    return digest.finalize() if isinstance(digest, Poly1305) else digest.digest()


def _used_pages(data: bytes) -> Iterator[tuple[int, bytes]]:
    for offset in range(0, len(data), PAGE_SIZE):
        if not data.startswith(_ZERO_PAGE, offset):
            yield offset, data[offset : offset + PAGE_SIZE]

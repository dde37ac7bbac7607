"""A guest's memory, physical or virtual, in requests of any size."""

import functools
import struct
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import lz4.block

from underwatch.errors import UnderwatchError
from underwatch.orders.errors import LinkError, NotPresentError
from underwatch.orders.pace import fair_share
from underwatch.orders.table import Fields
from underwatch.units import PAGE_SIZE

ADDRESS_LIMIT = 1 << 64
FRAME = 0x000F_FFFF_FFFF_F000  # The physical address in CR3, or in an entry of a page table.
MAX_PATTERN = 256
_PRESENT, _LARGE_PAGE = 1 << 0, 1 << 7
_MAX_MATCHES = 256
_MAX_SPAN = 4 << 20  # What an emulated hypervisor scans in about a second.
_MAX_FRUITLESS_READS = 40
_MAX_HOLE_WALKS = 64
_FIRST_STRING_READ = 128


class Part(NamedTuple):
    """A piece of a range. `data` is empty unless `content` is "data"."""

    address: int
    size: int
    content: Literal["data", "zeros", "not_present", "not_ram"]
    data: bytes


class Translation(NamedTuple):
    """`span` is the size of the page, or of the hole."""

    present: bool
    physical: int
    span: int
    user: bool
    writable: bool


def ram_ranges(answer: Fields) -> list[range]:
    """From the answer to `memory_map`."""
    starts, sizes = answer["ranges"][::2], answer["ranges"][1::2]
    return [range(start, start + size) for start, size in zip(starts, sizes, strict=True)]


class Memory:
    """Physical if `levels` is 0, and else seen through the page tables at `root`.

    Nothing is cached. Pause the guest if several reads must agree with each other.
    """

    def __init__(
        self, order: Callable[..., Fields], baud: Callable[[], int], root: int, levels: int
    ) -> None:
        self.root, self.levels = root, levels
        self._guest_order, self._baud = order, baud

    @property
    def user_end(self) -> int:
        """Where the lower half of the virtual addresses ends."""
        return 1 << (9 * self.levels + 11)

    def read(self, address: int, size: int) -> bytes:
        """Raises NotPresentError rather than make up any byte."""
        return b"".join(self.stream(address, size))

    def stream(self, address: int, size: int) -> Iterator[bytes]:
        """What `read` returns, in pieces as they come."""
        for part in self.parts(address, size):
            if part.content in ("not_present", "not_ram"):
                raise NotPresentError(part.content, part.address)
            yield part.data or bytes(part.size)

    def read_u64(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def read_string(self, address: int, limit: int = PAGE_SIZE) -> bytes:
        """The bytes before the first zero, or the first `limit`. No page past those is touched."""
        text = b""
        while len(text) < limit:
            at = address + len(text)
            size = min(limit - len(text), -at % PAGE_SIZE or PAGE_SIZE)
            piece = self.read(at, min(size, max(_FIRST_STRING_READ, 2 * len(text))))
            head, zero, _ = piece.partition(b"\0")
            text += head
            if zero:
                break
        return text

    def parts(self, address: int, size: int) -> Iterator[Part]:
        """The whole range in order, with holes and runs of zeros as parts of their own."""
        end = _checked_end(address, size)
        span = PAGE_SIZE if size <= PAGE_SIZE else self._share
        arrived: deque[Part] = deque()  # Those that came after a lost one.
        fruitless = 0
        while address < end:
            if arrived and arrived[0].address == address:
                address, fruitless = address + arrived[0].size, 0
                yield arrived.popleft()
                continue
            if (fruitless := fruitless + 1) > _MAX_FRUITLESS_READS:
                raise LinkError("the link damages every reply: check the cable, or lower the speed")
            stop = arrived[0].address if arrived else end
            if stop - address > span:
                stop = address + span - address % PAGE_SIZE
            sent = self._order("read", address=address, size=stop - address)["parts"]
            if not arrived and stop < end:
                span = self._next_span(span, sent)
            arrived.extendleft(_part(address, fields) for fields in reversed(sent))

    def write(self, address: int, data: bytes) -> None:
        """Writes even to read-only pages, and nothing unless the whole range is present."""
        data = bytes(data)
        _checked_end(address, len(data))
        if len(data) > PAGE_SIZE:
            self.hash(address, len(data))  # It fails on a hole, and costs the link nothing.
        for offset in range(0, len(data), PAGE_SIZE):
            piece = data[offset : offset + PAGE_SIZE]
            self._order_whole("write", address + offset, len(piece), {"data": piece})

    def hash(self, address: int, size: int, sparse: bool = False, key: bytes = b"") -> bytes:
        """The SHA-256 of the range, or with `sparse` or a `key` as docs/orders.md defines it.

        It is one order, so other clients wait for it.
        """
        _checked_end(address, size)
        fields = {"size": size, "sparse": sparse} | ({"key": key} if key else {})
        return bytes(self._order_whole("hash", address, size, fields)["digest"])

    def search(
        self, pattern: bytes, address: int, size: int, limit: int | None = None
    ) -> Iterator[int]:
        """The address of each match that lies wholly in the range. Holes are stepped over."""
        if not 0 < len(pattern) <= MAX_PATTERN:
            raise UnderwatchError(f"the pattern has {len(pattern)} bytes: give 1 to {MAX_PATTERN}")
        end = _checked_end(address, size)
        left = size if limit is None else limit
        for area in self._areas(range(address, end)):
            at, stop = area.start, min(area.stop + len(pattern) - 1, end)
            while left > 0 and at <= stop - len(pattern):
                size, wanted = min(stop - at, _MAX_SPAN), min(left, _MAX_MATCHES)
                found = self._order("search", address=at, size=size, pattern=pattern, limit=wanted)
                yield from (at + offset for offset in found["offsets"])
                left -= len(found["offsets"])
                at += min(found["searched"], size - len(pattern) + 1)
            if left <= 0:
                return

    def translate(self, address: int) -> Translation:
        answer = self._order("translate", address=address)
        return Translation(*(answer[name] for name in Translation._fields))

    def _order(self, name: str, **fields: Any) -> Fields:
        return self._guest_order(name, root=self.root, levels=self.levels, **fields)

    def _order_whole(self, name: str, address: int, size: int, fields: Fields) -> Fields:
        """For an order that fails on a hole, but does not say where that is."""
        try:
            return self._order(name, address=address, **fields)
        except NotPresentError as error:
            raise NotPresentError(error.outcome, self._find_hole(address, address + size)) from None

    @functools.cached_property
    def _share(self) -> int:
        return fair_share(self._baud())

    @functools.cached_property
    def _ram(self) -> list[range]:
        return ram_ranges(self._guest_order("memory_map"))

    def _next_span(self, span: int, sent: list[Fields]) -> int:
        """Zeros and what compresses well cost little, so more of them fit into a share."""
        cost = sum(len(part["data"]) for part in sent)
        covered = sum(part["size"] for part in sent)
        if not covered:
            return span
        span = min(covered * self._share // max(cost, 1), 2 * span, _MAX_SPAN)
        return max(self._share, span - span % PAGE_SIZE)

    def _areas(self, wanted: range) -> Iterator[range]:
        """The parts of a range that may hold something. An address space is nearly all holes."""
        if wanted.stop - wanted.start <= _MAX_SPAN:
            yield wanted
        elif self.levels:
            yield from self._mapped(self.root, self.levels, 0, wanted)
        else:
            yield from filter(None, (_overlap(ram, wanted) for ram in self._ram))

    def _mapped(self, table: int, level: int, base: int, wanted: range) -> Iterator[range]:
        """By all but the lowest page tables, each of which costs one read."""
        try:
            entries = Memory(self._guest_order, self._baud, 0, 0).read(table & FRAME, PAGE_SIZE)
        except NotPresentError:
            return
        span = PAGE_SIZE << 9 * (level - 1)
        for index, (entry,) in enumerate(struct.iter_unpack("<Q", entries)):
            start = base + index * span
            start |= ADDRESS_LIMIT - self.user_end if start >= self.user_end else 0
            if entry & _PRESENT and (area := _overlap(range(start, start + span), wanted)):
                if level == 2 or entry & _LARGE_PAGE:
                    yield area
                else:
                    yield from self._mapped(entry, level - 1, start, area)

    def _find_hole(self, address: int, end: int) -> int | None:
        for _ in range(_MAX_HOLE_WALKS):
            if address >= end:
                break
            physical, room = address, end - address
            if self.levels:
                if not (page := self.translate(address)).present:
                    return address
                physical, room = page.physical, page.span - address % page.span
            ram = next((ram for ram in self._ram if physical in ram), None)
            if ram is None:
                return address
            address += min(room, ram.stop - physical)
        return None


def _checked_end(address: int, size: int) -> int:
    if address < 0 or size < 0 or address + size > ADDRESS_LIMIT:
        raise UnderwatchError(
            f"{size:,} bytes at {address:#x} are outside 64-bit addresses: check both numbers"
        )
    return address + size


def _overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def _part(base: int, fields: Fields) -> Part:
    size, content, data = fields["size"], fields["content"], fields["data"]
    if content == "lz4":
        data = lz4.block.decompress(data, uncompressed_size=size)
    return Part(base + fields["offset"], size, "data" if data else content, data)

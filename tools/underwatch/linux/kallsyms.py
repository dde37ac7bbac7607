"""Finds and decodes the symbol table that scripts/kallsyms.c builds into Linux.

Nothing points to its parts, and their order has changed, so each is found from the one before:

    before 6.2    offsets base count names markers       tokens index
    6.2 and 6.3   offsets base count names markers order tokens index
    since 6.4                  count names markers       tokens index offsets base order
    in 7.2                     count names markers       tokens index offsets      order

Stable kernels have taken some of these changes, so the version says nothing.
"""

import struct
from array import array
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from underwatch.linux.errors import UnsupportedKernelError
from underwatch.linux.symbols import KERNEL_MAP, LINKED_TEXT, Symbols

Read = Callable[[int, int], bytes]
"""Gives exactly so many bytes at a virtual address, with zeros where the image has none."""

DIGITS = b"".join(b"%d\0" % digit for digit in range(10))
"""In every token table, since each character that is in use stands for itself."""

_TOKENS = 256
_INDEX = struct.Struct(f"<{_TOKENS}H")
_GROUP = 256  # symbols from one marker to the next
_MAX_NAME = 512
_MAX_SYMBOLS = 1 << 20
_MAX_TEXT = 64 << 20  # of all names, unpacked
_MAX_TOKEN_TABLE = 4096
_GROUP_SIZES = range(2 * _GROUP, 128 * _GROUP)
_MIN_MARKERS = 4
_MAX_ORDER = 3 * _MAX_SYMBOLS
_STEP = 16384
_LONG_NAME = 0x80  # in a length's first byte: a second follows


class KallsymsError(UnsupportedKernelError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"the kernel's symbol table is damaged or of an unknown layout ({what}): "
            "docs/kernel.md lists the kernels that work"
        )


class Table(NamedTuple):
    symbols: Symbols
    sources: list[range]
    """The addresses of the bytes that the symbols come from, but for those that KASLR changes."""


def decode(read: Read, digits: int) -> Table:
    """The table whose tokens have `DIGITS` at this address."""
    tokens, token_place = _tokens(read, digits)
    markers_at, markers = _markers(read, token_place.start)
    count_at, names_at, count = _count(read, markers_at, markers)
    addresses, offset_place = _addresses(read, count, count_at, token_place.stop)
    entries = _entries(read(names_at, markers_at - names_at), count, markers, tokens)

    named = [position for position, entry in enumerate(entries) if len(entry) > 1]
    names = [entries[position][1:] for position in named]
    if "_text" not in names:
        raise KallsymsError("it lacks _text")
    slide = addresses[named[names.index("_text")]] - LINKED_TEXT
    linked = [at - slide if at >= KERNEL_MAP else at for at in map(addresses.__getitem__, named)]
    highest = max(linked[-1], addresses[-1])
    if slide + LINKED_TEXT < KERNEL_MAP or linked != sorted(linked) or highest >> 64:
        raise KallsymsError("its addresses lie outside the kernel")
    types = "".join(entries[position][0] for position in named)
    symbols = Symbols(names, types, array("Q", linked), slide)
    return Table(symbols, [token_place, offset_place, range(count_at, markers_at)])


def _tokens(read: Read, digits: int) -> tuple[list[str], range]:
    """The 256 pieces that names are made of. Their index follows them, after padding."""
    after = read(digits, _MAX_TOKEN_TABLE)
    end = digits + len(after) - len(after.split(b"\0", _TOKENS - ord("0"))[-1])
    for index_at in range(end, end + 8):
        index = _INDEX.unpack(read(index_at, _INDEX.size))
        if index[0] or not 0 < index[ord("0")] < _MAX_TOKEN_TABLE:
            continue
        start = digits - index[ord("0")]
        tokens = read(start, end - start).decode("latin-1").split("\0")[:-1]
        if tuple(accumulate((len(token) + 1 for token in tokens[:-1]), initial=0)) == index:
            if not all("!" <= char <= "~" for char in "".join(tokens)):
                raise KallsymsError("a name is not printable")
            return tokens, range(start, index_at + _INDEX.size)
    raise KallsymsError("its tokens have no index")


def _markers(read: Read, tokens_at: int) -> tuple[int, list[int]]:
    """Where each 256th name starts: the nearest run of numbers that rises from 0 in such steps."""
    for at in _zero_words_before(read, tokens_at):
        markers = [0]
        while len(markers) <= _MAX_SYMBOLS // _GROUP:
            if (marker := _word(read, at + 4 * len(markers))) - markers[-1] not in _GROUP_SIZES:
                break
            markers.append(marker)
        if len(markers) >= _MIN_MARKERS:
            return at, markers
    raise KallsymsError("it has no markers")


def _zero_words_before(read: Read, end: int) -> Iterator[int]:
    end -= end % 4
    for start in range(end - _STEP, end - _MAX_ORDER - 2 * _STEP, -_STEP):
        words = array("I", read(start, _STEP + 4))
        for position in reversed(range(_STEP // 4)):
            if not words[position] and words[position + 1]:
                yield start + 4 * position


def _count(read: Read, markers_at: int, markers: list[int]) -> tuple[int, int, int]:
    """The places of the count and of the names, which follow it, and the count."""
    # What follows the markers may by chance look like one more.
    latest = markers_at - markers[-2]
    latest -= latest % 4
    for count_at in range(latest, latest - 2 * _GROUP_SIZES.stop, -4):
        count = _word(read, count_at)
        if (count + _GROUP - 1) // _GROUP not in (len(markers), len(markers) - 1):
            continue
        names_at = count_at + (4 if _word(read, count_at + 4) else 8)
        if sum(size for size, _ in _split(read(names_at, markers[1]), _GROUP)) == markers[1]:
            return count_at, names_at, count
    raise KallsymsError("it has no count")


def _split(names: bytes, count: int) -> Iterator[tuple[int, bytes]]:
    """The size and the tokens of each name, as far as the bytes go."""
    at = 0
    for _ in range(count):
        if at + 1 >= len(names):
            return
        head, length = 1, names[at]
        if length & _LONG_NAME:
            head, length = 2, length - _LONG_NAME | names[at + 1] << 7
        yield head + length, names[at + head : at + head + length]
        at += head + length


def _entries(names: bytes, count: int, markers: list[int], tokens: list[str]) -> list[str]:
    """Each symbol's type letter and name."""
    entries: list[str] = []
    at = total = 0
    for position, (size, packed) in enumerate(_split(names, count)):
        if position % _GROUP == 0 and markers[position // _GROUP] != at:
            raise KallsymsError("its names and markers disagree")
        entry = "".join([tokens[token] for token in packed])
        at, total = at + size, total + len(entry)
        if len(entry) > _MAX_NAME or total > _MAX_TEXT:
            raise KallsymsError("its names are too long")
        entries.append(entry)
    if len(entries) != count or not 0 <= len(names) - at < 8:
        raise KallsymsError("its names and count disagree")
    return entries


def _addresses(read: Read, count: int, count_at: int, index_end: int) -> tuple[list[int], range]:
    for offsets_at, addresses in _readings(read, count, count_at, index_end):
        if addresses[0] >= 0 and all(low <= high for low, high in pairwise(addresses)):
            return addresses, range(offsets_at, offsets_at + 4 * count)
    raise KallsymsError("it has no addresses in order")


def _readings(
    read: Read, count: int, count_at: int, index_end: int
) -> Iterator[tuple[int, list[int]]]:
    """Each place where the offsets may be, with the addresses that they would stand for."""
    size = 4 * count
    padded = size + -size % 8
    for at in (count_at - 8 - padded, index_end + -index_end % 8):
        if (base := int.from_bytes(read(at + padded, 8), "little")) >= KERNEL_MAP:
            offsets = array("i", read(at, size))
            if offsets[-1] < 0:  # CONFIG_KALLSYMS_ABSOLUTE_PERCPU
                yield at, [offset if offset >= 0 else base - 1 - offset for offset in offsets]
            else:
                yield at, [base + offset for offset in offsets]
    # Without a base, each counts from its own place.
    at = index_end + -index_end % 4
    yield at, [at + 4 * i + offset for i, offset in enumerate(array("i", read(at, size)))]


def _word(read: Read, address: int) -> int:
    return int.from_bytes(read(address, 4), "little")

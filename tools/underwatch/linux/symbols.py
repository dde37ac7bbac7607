"""The kernel's symbols, by name and by address."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import NamedTuple

from underwatch.linux.errors import UnsupportedKernelError

# Documentation/arch/x86/x86_64/mm.rst in Linux. Below the map are only per-CPU offsets.
KERNEL_MAP = 0xFFFF_FFFF_8000_0000
LINKED_TEXT = KERNEL_MAP + 0x100_0000  # `_text` without KASLR, by CONFIG_PHYSICAL_START's default
CODE_TYPES = "tTwW"  # Of nm's letters.


class Symbol(NamedTuple):
    name: str
    address: int
    type: str  # nm's letter


class Symbols:
    """In order of address, as in /proc/kallsyms. Of several with one name, the first counts."""

    def __init__(
        self, names: Sequence[str], types: str, linked: Sequence[int], slide: int = 0
    ) -> None:
        self.names, self.types, self.linked, self.slide = names, types, linked, slide

    def slid(self, slide: int) -> "Symbols":
        """The same kernel's symbols, that far from where it was linked."""
        moved = copy(self)  # It shares the index by name, which is slow to make.
        moved.slide = slide
        return moved

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Symbol]:
        return map(Symbol, self.names, map(self._slide, self.linked), self.types)

    def __contains__(self, name: str) -> bool:
        return name in self._positions

    def __getitem__(self, name: str) -> int:
        if (address := self.get(name)) is None:
            raise UnsupportedKernelError(f"the kernel has no symbol `{name}`: check the name")
        return address

    def get(self, name: str) -> int | None:
        position = self._positions.get(name)
        return None if position is None else self._slide(self.linked[position])

    def lookup(self, address: int) -> tuple[Symbol, int] | None:
        """The symbol at or before an address in the kernel's image, and the distance from it."""
        linked = address - self.slide
        after = bisect_right(self.linked, linked)
        if not after or self.linked[after - 1] < KERNEL_MAP or linked > self.linked[-1]:
            return None
        at = bisect_left(self.linked, self.linked[after - 1])
        symbol = Symbol(self.names[at], self._slide(self.linked[at]), self.types[at])
        return symbol, address - symbol.address

    def unslid(self, symbol: Symbol | str) -> int:
        """The address that System.map gives."""
        address = self[symbol] if isinstance(symbol, str) else symbol.address
        return address - self.slide if address >= KERNEL_MAP else address

    def _slide(self, linked: int) -> int:
        return linked + self.slide if linked >= KERNEL_MAP else linked

    @cached_property
    def _positions(self) -> dict[str, int]:
        return dict(zip(reversed(self.names), reversed(range(len(self))), strict=True))

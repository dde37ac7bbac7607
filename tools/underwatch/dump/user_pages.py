"""The pages that user code can reach, by the page tables alone.

The tables are hostile: a few of them can map one page at every address. So each page of RAM is
taken at its first address, and at further ones only while an allowance of the RAM's size lasts.
"""

import struct
from typing import NamedTuple

from underwatch.memory import FRAME, Memory
from underwatch.orders.errors import NotPresentError
from underwatch.units import PAGE_SIZE

MAX_TABLES = 1 << 16  # Enough for 128 GiB in small pages.

_ENTRIES = 512
_PRESENT, _WRITABLE, _USER, _LARGE_PAGE, _NO_EXECUTE = 1 << 0, 1 << 1, 1 << 2, 1 << 7, 1 << 63
_REACHABLE = _PRESENT | _USER
_LARGE_LEVELS = (2, 3)

_FOREIGN = "pages or page tables that are not RAM, such as a device's, are left out"
_REPEATED = "the space maps the same memory over and over, and some of the repeats are left out"
_TOO_MANY = f"the space has over {MAX_TABLES:,} page tables, and its higher addresses are left out"


class Area(NamedTuple):
    """Neighbouring virtual pages with the same rights."""

    address: int
    size: int
    writable: bool
    executable: bool


class UserPages:
    """Walks the lower half of a paused guest's address space."""

    def __init__(self, physical: Memory, ram: list[range], root: int, levels: int) -> None:
        self.areas: list[Area] = []
        self.omissions: set[str] = set()
        self._physical, self._ram, self._levels = physical, ram, levels
        self._allowance = sum(map(len, ram)) // PAGE_SIZE
        self._tables_left = MAX_TABLES
        self._seen: set[tuple[int, int, bool]] = set()
        self._table(root, levels, 0, writable=True, executable=True)

    def _table(self, frame: int, level: int, base: int, writable: bool, executable: bool) -> None:
        is_root, span = level == self._levels, PAGE_SIZE * _ENTRIES ** (level - 1)
        entries = self._read(frame, PAGE_SIZE // 2 if is_root else PAGE_SIZE)
        for index, (entry,) in enumerate(struct.iter_unpack("<Q", entries)):
            if entry & _REACHABLE != _REACHABLE:
                continue
            # Under page-table isolation, the kernel's root forbids running any user code.
            runs = executable and (is_root or not entry & _NO_EXECUTE)
            area = Area(base + index * span, span, writable and bool(entry & _WRITABLE), runs)
            if level == 1:
                self._page(entry & FRAME, area)
            elif not entry & _LARGE_PAGE:
                if self._admit(entry & FRAME, level, is_table=True):
                    self._table(entry & FRAME, level - 1, area.address, area.writable, runs)
            elif level in _LARGE_LEVELS:
                self._large_page(entry & FRAME & -span, level, area)

    def _large_page(self, frame: int, level: int, area: Area) -> None:
        end = frame + area.size
        parts = [range(max(ram.start, frame), min(ram.stop, end), PAGE_SIZE) for ram in self._ram]
        if sum(map(len, parts)) * PAGE_SIZE < area.size:
            self.omissions.add(_FOREIGN)
        if any(parts) and self._admit(frame, level):
            for page in (page for part in parts for page in part):
                self._page(page, area._replace(address=area.address + page - frame, size=PAGE_SIZE))

    def _page(self, frame: int, page: Area) -> None:
        if not self._admit(frame, 1):
            return
        last = self.areas[-1] if self.areas else None
        if last and last._replace(address=last.address + last.size, size=PAGE_SIZE) == page:
            self.areas[-1] = last._replace(size=last.size + PAGE_SIZE)
        else:
            self.areas.append(page)

    def _admit(self, frame: int, level: int, is_table: bool = False) -> bool:
        """Whether to follow an entry of a table of that level."""
        if (is_table or level == 1) and not any(frame in ram for ram in self._ram):
            self.omissions.add(_FOREIGN)
            return False
        if is_table and not self._tables_left:
            self.omissions.add(_TOO_MANY)
            return False
        if (key := (frame, level, is_table)) in self._seen:
            if self._allowance <= 0:
                self.omissions.add(_REPEATED)
                return False
            if is_table or level == 1:  # A large page is charged by its small ones.
                self._allowance -= _ENTRIES if is_table else 1
        self._seen.add(key)
        self._tables_left -= is_table
        return True

    def _read(self, frame: int, size: int) -> bytes:
        try:
            return self._physical.read(frame, size)
        except NotPresentError:
            self.omissions.add(_FOREIGN)
            return b""

"""Turns changed inodes into changed paths, reading as few folders as it can."""

import heapq
from collections.abc import Iterator, Set
from contextlib import suppress
from typing import Literal

from sortedcontainers import SortedDict

from underwatch.checkpoints.ext_inode import Entry, Inode
from underwatch.checkpoints.ext_scan import Scan
from underwatch.checkpoints.ext_volume import ROOT, Volume
from underwatch.checkpoints.limits import DamageError, Warnings
from underwatch.checkpoints.runs import Runs
from underwatch.log.event import escaped_text

Change = Literal["added", "removed", "modified"]
_BYTES_PER_STEP = 32


class Diff:
    def __init__(self, before: Volume, after: Volume, written: Runs, warnings: Warnings) -> None:
        """`written` is in blocks."""
        self.changes: dict[str, tuple[Change, str]] = {}  # With the kind, by path.
        self._before, self._after, self._budget = before, after, after.budget
        self._written, self._warnings = written, warnings
        self._scan = Scan(before, after, written, warnings)
        self._nameless: SortedDict[int, int] = SortedDict()  # How many names each inode lacks.
        self._gone: set[int] = set()
        self._compared: set[str] = set()
        self._entered: set[tuple[Volume, int]] = set()
        self._paths = {ROOT: "/"}
        self._names: dict[int, tuple[dict[int, bytes], Iterator[Entry]]] = {}

    def run(self) -> None:
        """If this raises, `changes` holds what was found until then."""
        if not (Inode(self._before, ROOT).is_folder and Inode(self._after, ROOT).is_folder):
            raise DamageError("its root folder is destroyed")
        self._scan.run()
        folders = []
        for number in sorted(self._scan.modified | self._scan.folders):
            with self._warnings.reading(f"inode {number}"):
                new = Inode(self._after, number)
                if not new.exists:
                    self._gone.add(number)
                self._nameless[number] = (new if new.exists else Inode(self._before, number)).names
                if new.is_folder:
                    with suppress(DamageError):  # The walk will look for it.
                        folders.append((self._path_of(new), number))
        # From the top down, so that a folder in a tree that moved is by then known as added.
        for path, number in sorted(folders):
            self._compare_trees(path, number)
        self._walk()
        for number in self._nameless:
            self._warnings.give(f"inode {number} changed, but not all of its names were found")

    def _path_of(self, folder: Inode) -> str:
        """By way of `..`, which counts only if the parent agrees."""
        below: dict[int, bytes] = {}
        while folder.number not in self._paths:
            parent = Inode(self._after, folder.parent())
            if folder.number in below or not parent.is_folder:
                raise DamageError("its `..` does not lead to the root")
            below[folder.number] = self._name_in(parent, folder.number)
            folder = parent
        path = self._paths[folder.number]
        for number, name in reversed(below.items()):
            path = self._paths[number] = self._join(path, name)
        return path

    def _name_in(self, folder: Inode, number: int) -> bytes:
        names, rest = self._names.setdefault(folder.number, ({}, self._entries(folder)))
        while number not in names:
            if (entry := next(rest, None)) is None:
                raise DamageError("its parent does not list it")
            names.setdefault(entry.number, entry.name)
        return names[number]

    def _walk(self) -> None:
        """Looks for the names still lacking, first in the folders most likely to hold them."""
        queue, seen = [((0, False, 0), ROOT, "/")], {ROOT}
        while queue and self._nameless:
            self._budget.spend()
            distance, number, path = heapq.heappop(queue)
            if (now := self._distance(number)) > distance:
                heapq.heappush(queue, (now, number, path))
                continue
            with self._warnings.reading(f"inode {number}"):
                folder = Inode(self._after, number)
                for name, child, may_be_folder in self._entries(folder):
                    if child in self._nameless:
                        self._compare_trees(self._join(path, name), child)
                        if not self._nameless:
                            return
                    if may_be_folder and child not in seen:
                        seen.add(child)
                        heapq.heappush(
                            queue, (self._distance(child), child, self._join(path, name))
                        )

    def _distance(self, folder: int) -> tuple[int, bool, int]:
        """Linux puts an inode in its folder's group if it can, and mostly after the folder."""
        at, size = self._nameless.bisect_left(folder), self._after.inodes_per_group
        return min(
            (
                abs((number - 1) // size - (folder - 1) // size),
                number < folder,
                abs(number - folder),
            )
            for number in self._nameless.islice(max(at - 1, 0), at + 1)
        )

    def _compare_trees(self, top: str, number: int) -> None:
        """`top` names that inode now, and did before unless it has been compared already."""
        stack: list[tuple[str, int | None, int | None]] = [(top, number, number)]
        while stack:
            path, old, new = stack.pop()
            if path not in self._compared:
                self._compared.add(path)
                with self._warnings.reading(f"inode {new or old}"):
                    stack += self._compare(path, old, new)

    def _compare(
        self, path: str, was: int | None, now: int | None
    ) -> list[tuple[str, int | None, int | None]]:
        """Notes how one path changed, and returns the paths under it that may have."""
        if was == now and was not in self._scan.modified and was not in self._scan.folders:
            return []
        for number in (was if was in self._gone else None, None if now in self._gone else now):
            if number is not None and number in self._nameless:
                self._nameless[number] -= 1
                if not self._nameless[number]:
                    del self._nameless[number]
        old, new = self._existing(self._before, was), self._existing(self._after, now)
        if old and new:
            if was != now or now in self._scan.modified:
                self.changes[path] = "modified", new.kind
        elif old:
            self.changes[path] = "removed", old.kind
        elif new:
            self.changes[path] = "added", new.kind

        old, new = self._enter(self._before, old), self._enter(self._after, new)
        same: set[int] = set()
        if old and new:
            shared = set(old.folder_blocks()).intersection(new.folder_blocks())
            same = {block for block in shared if not self._written.touches(range(block, block + 1))}
        olds, news = self._listing(old, same), self._listing(new, same)
        return [
            (self._join(path, name), olds.get(name), news.get(name))
            for name in olds | news
            if olds.get(name) != news.get(name) or news[name] in self._nameless
        ]

    def _existing(self, volume: Volume, number: int | None) -> Inode | None:
        if number is None:
            return None
        with self._warnings.reading(f"inode {number}"):
            if (inode := Inode(volume, number)).exists:
                return inode
            self._warnings.give(f"a folder lists inode {number}, which is not in use")
        return None

    def _enter(self, volume: Volume, inode: Inode | None) -> Inode | None:
        if not inode or not inode.is_folder:
            return None
        if (volume, inode.number) in self._entered:
            self._warnings.give(f"the folder with inode {inode.number} has more than one name")
            return None
        self._entered.add((volume, inode.number))
        return inode

    def _listing(self, folder: Inode | None, skipped: Set[int]) -> dict[bytes, int]:
        listing: dict[bytes, int] = {}
        for name, number, _ in self._entries(folder, skipped) if folder else ():
            if listing.setdefault(name, number) != number:
                self._warnings.give(f"inode {number} has the same path as another")
        return listing

    def _entries(self, folder: Inode, skipped: Set[int] = frozenset()) -> Iterator[Entry]:
        if not folder.is_folder:
            return
        yield from folder.inline_entries()
        for block in folder.folder_blocks():
            if block not in skipped:
                entries: list[Entry] = []
                with self._warnings.reading(f"all of the folder with inode {folder.number}"):
                    entries.extend(folder.entries_in(block))
                yield from entries

    def _join(self, path: str, name: bytes) -> str:
        # An encrypted or forged name may hold a slash.
        path = path.removesuffix("/") + "/" + escaped_text(name).replace("/", r"\x2f")
        self._budget.spend(1 + len(path) // _BYTES_PER_STEP)
        return path

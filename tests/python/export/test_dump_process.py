"""The core of one address space, from page tables that may be hostile."""

import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from tests import images
from tests.python.export.ram import MIB, PAGE, RANGES, Ram
from underwatch import UnderwatchError, elf
from underwatch.dump import user_pages
from underwatch.dump.process_core import ProcessFacts, plan_core
from underwatch.dump.user_pages import Area, UserPages
from underwatch.orders.errors import LapsedError

# Intel SDM volume 3, section 4.5.
PRESENT, WRITABLE, USER, LARGE, NO_EXECUTE = 1, 2, 4, 1 << 7, 1 << 63
OPEN = PRESENT | WRITABLE | USER
SPACE, ROOT, DATA, DEVICE = 7, 0x1000, MIB, 7 * MIB
RAM_PAGES = sum(map(len, RANGES)) // PAGE


class Paged(Ram):
    """With one address space, and no kernel."""

    def __init__(self, levels=4):
        super().__init__()
        self.levels, self.frames, self.tables = levels, {}, {}
        self.pages = {at: page for at, page in self.pages.items() if at >= DATA}

    def set_entries(self, table, entries):
        page = bytearray(self.pages.get(table, bytes(PAGE)))
        for index, entry in entries.items():
            struct.pack_into("<Q", page, 8 * index, entry)
        self.pages[table] = bytes(page)

    def map(self, address, frame, flags=OPEN, level=1, above=OPEN):
        table = ROOT
        for upper in range(self.levels, level, -1):
            index = address >> 3 + 9 * upper & 511
            lower = self.tables.setdefault((table, index), ROOT + PAGE * (len(self.tables) + 1))
            self.set_entries(table, {index: lower | above})
            table = lower
        self.set_entries(table, {address >> 3 + 9 * level & 511: frame | flags})
        self.frames[address] = frame

    def walk(self):
        return UserPages(self.physical, RANGES, ROOT, self.levels)

    def registers(self, cpu=0):
        return {"cr0": 1 << 31, "efer": 1 << 10, "cr4": (self.levels == 5) << 12, "cr3": 0}

    def enable(self, *services):
        pass

    def order(self, name, /, **fields):
        if name == "spaces":
            return {"spaces": [SPACE, ROOT, 0, 0, 0], "next": 0}
        if not fields.get("levels"):
            return super().order(name, **fields) | {"on": []}
        physical = self.pages
        self.pages = {at: physical[frame] for at, frame in self.frames.items() if frame in physical}
        try:
            return super().order(name, **fields)
        finally:
            self.pages = physical


@pytest.fixture
def guest():
    guest = Paged()
    guest.map(0x40_0000, DATA)
    return guest


@pytest.fixture
def path(tmp_path):
    return tmp_path / "core"


@pytest.mark.parametrize("levels", [4, 5])
def test_a_core_has_each_user_page_at_its_address_with_its_rights(path, levels):
    guest, top = Paged(levels), (1 << 9 * levels + 11) - PAGE
    first, second, third = sorted(guest.pages)[:3]
    guest.map(0x40_0000, second, PRESENT | USER)
    guest.map(0x40_1000, first, PRESENT | USER)
    guest.map(0x40_2000, third, OPEN | NO_EXECUTE)
    guest.map(0x40_3000, third, PRESENT | WRITABLE)
    guest.map(0x40_4000, third, USER)
    guest.map(1 << 3 + 9 * levels, third, above=PRESENT)
    guest.map(top, first, above=PRESENT | USER | NO_EXECUTE)
    guest.map(top + PAGE, first)  # In the kernel's half.
    result = guest.dump_process(path, space=SPACE)
    assert images.core_pages(path) == {
        0x40_0000: ("r-x", guest.pages[second]),
        0x40_1000: ("r-x", guest.pages[first]),
        0x40_2000: ("rw-", guest.pages[third]),
        top: ("r--", guest.pages[first]),
    }
    assert (result.ram, result.pid, result.size) == (4 * PAGE, None, path.stat().st_size)
    assert result.warnings == ["the core has no registers: pass --kernel, or enable `names`"]
    assert (list(path.parent.iterdir()), path.stat().st_mode & 0o777) == ([path], 0o600)
    shown = subprocess.check_output(["gdb", "-nx", "-batch", "-c", path, "-ex", f"x/gx {top}"])
    assert guest.pages[first][7::-1].hex().encode() in shown
    listed = subprocess.run(["readelf", "-lnW", path], capture_output=True, text=True, check=True)
    assert (listed.stdout.count(" LOAD "), listed.stderr) == (3, "")


def test_a_large_page_gives_the_ram_in_it():
    guest, pat = Paged(), 1 << 12
    guest.map(1 << 21, 2 * MIB, OPEN | LARGE | pat, level=2)
    guest.map(1 << 30, 0, OPEN | LARGE, level=3)
    guest.map(1 << 39, 0, OPEN | LARGE, level=4)  # The processor has no such page.
    assert [area[:2] for area in guest.walk().areas] == [
        (1 << 21, 2 * MIB),
        *(((1 << 30) + ram.start, len(ram)) for ram in RANGES),
    ]


def test_what_is_not_ram_is_left_out_with_a_warning(guest, path):
    guest.map(0x40_1000, DEVICE)
    guest.set_entries(ROOT, {1: DEVICE | OPEN})
    assert "not RAM" in guest.dump_process(path, space=SPACE).warnings[-1]
    assert list(images.core_pages(path)) == [0x40_0000]


@pytest.mark.parametrize("levels", [4, 5])
def test_a_maze_of_tables_is_cut_short_and_hides_nothing_behind_it(levels):
    guest, maze, last = Paged(levels), 0x8_0000, 255 << 3 + 9 * levels
    guest.set_entries(ROOT, dict.fromkeys(range(255), maze | OPEN))
    guest.set_entries(maze, dict.fromkeys(range(512), maze | OPEN))
    guest.map(last, 10 * MIB)
    orders = []
    guest.before_order = lambda name, _: orders.append(name)
    pages = guest.walk()
    assert pages.areas[-1].address == last
    assert sum(area.size for area in pages.areas) <= 2 * RAM_PAGES * PAGE
    assert len(orders) < 20
    assert any("over and over" in omission for omission in pages.omissions)


def test_all_of_ram_at_every_address_gives_it_twice():
    guest, table = Paged(), 0x8_0000
    guest.set_entries(ROOT, dict.fromkeys(range(256), table | OPEN))
    guest.set_entries(table, dict.fromkeys(range(512), OPEN | LARGE))
    assert sum(area.size for area in guest.walk().areas) == 2 * RAM_PAGES * PAGE


def test_the_number_of_tables_is_bounded(guest, monkeypatch):
    monkeypatch.setattr(user_pages, "MAX_TABLES", 4)
    for gibibyte in range(1, 10):
        guest.map(gibibyte << 30, DATA)
    pages = guest.walk()
    assert [area.address for area in pages.areas] == [0x40_0000]
    assert "higher addresses are left out" in pages.omissions.pop()


def test_more_segments_than_an_elf_header_can_count(path):
    areas = [Area(2 * PAGE * number, PAGE, True, False) for number in range(70_000)]
    layout, head = plan_core(areas, ProcessFacts(), {})
    assert elf.header_size(len(areas)) < len(head) <= layout.extents[0].offset
    path.write_bytes(head)
    shown = subprocess.check_output(["readelf", "-h", path], text=True)
    assert re.search(r"Number of program headers: +65535 \(70001\)", shown)


def test_the_guest_is_paused_for_every_read(guest, path):
    seen = set()
    guest.before_order = lambda name, _: name in ("read", "hash") and seen.add(guest.pauses)
    guest.dump_process(path, space=SPACE)
    assert (seen, guest.pauses) == ({1}, 0)


@pytest.mark.parametrize("error", [LapsedError, KeyboardInterrupt])
def test_an_old_file_goes_only_with_force_and_once_the_core_is_whole(guest, path, error):
    def cut(done, total):
        if done:
            raise error("cut")

    path.write_text("evidence")
    with pytest.raises(UnderwatchError, match=r"exists.*--force"):
        guest.dump_process(path, space=SPACE)
    with pytest.raises(error):
        guest.dump_process(path, space=SPACE, force=True, on_copied=cut)
    assert (list(path.parent.iterdir()), path.read_text()) == ([path], "evidence")
    guest.dump_process(path, space=SPACE, force=True)
    assert list(images.core_pages(path)) == [0x40_0000]


@pytest.mark.parametrize(
    ("choice", "complaint"),
    [
        ({}, "give one"),
        ({"space": SPACE, "pid": 1}, "give one"),
        ({"space": SPACE + 1}, "no space 8"),
        ({"space": SPACE}, "no page in memory"),
        ({"pid": 1}, "no kernel runs"),
    ],
)
def test_a_bad_choice_is_named_and_leaves_nothing(path, choice, complaint):
    with pytest.raises(UnderwatchError, match=complaint):
        Paged().dump_process(path, **choice)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("option", ["--live", "--format lime"])
def test_options_for_the_whole_guest_are_refused(path, option):
    words = [Path(sys.executable).with_name("underwatch"), "dump", path, "--pid", "5"]
    result = subprocess.run([*words, *option.split()], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith(f"underwatch: {option} is for the whole guest")

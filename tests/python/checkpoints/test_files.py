"""Images come from mke2fs, are changed by debugfs, and are listed in full by debugfs."""

import os
import random
import re
import shutil
import stat
import struct
import subprocess
import sys

import numpy
import pytest

from tests.boot.disk.images import make_disk, tool, volume
from underwatch.checkpoints import ext_scan, limits
from underwatch.checkpoints.files import FileChange, changed_files
from underwatch.log.event import escaped_text
from underwatch.orders.errors import LinkError, OrderError

SECTOR = 512
HTREE = 0x1000
KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
LONG = "a-name-that-is-long-enough-to-fill-blocks-"
FORMATS = [
    "-t ext4 -b 4096",
    "-t ext4 -b 1024",
    "-t ext2 -b 4096",
    "-t ext2 -b 1024 -I 128 -O ^filetype",
    "-t ext3 -b 1024",
    "-t ext4 -b 1024 -O inline_data,ea_inode,orphan_file,quota",
    "-t ext4 -b 1024 -g 256 -N 512 -O meta_bg,^resize_inode,^flex_bg,^has_journal",
    "-t ext4 -b 1024 -O bigalloc -C 4096",
]


def debugfs(image, *commands):
    script = os.fsencode("\n".join(commands))
    command = ["env", "PATH=/usr/sbin:/sbin:/usr/bin", "debugfs", "-w", "-f", "-", str(image)]
    done = subprocess.run(command, input=script, capture_output=True, check=True)
    assert done.stderr.count(b"\n") == 1, done.stderr  # Its version.
    return os.fsdecode(done.stdout)


def listing(image):
    """Each path's kind, and all that should make it count as modified."""
    found, folders = {}, [""]
    while folders:
        text, folders = debugfs(image, *(f'ls -p "{folder}/"' for folder in folders)), []
        for line in filter(None, text.split("\n")):
            if line.startswith("debugfs"):
                folder = line.split('"')[1]
                continue
            _, number, mode, user, group, name, size, _ = line.split("/")
            if number != "0" and name not in (".", ".."):
                kind = KINDS.get(stat.S_IFMT(int(mode, 8)), "other")
                found[folder + name] = [kind, number, mode, user, group, size]
                folders += [folder + name] * (kind == "folder")
    files = [path for path, row in found.items() if row[0] == "file"]
    for command, paths in ("cat", files), ("ea_list", found):
        text = debugfs(image, *(f'{command} "{path}"' for path in paths))
        for path, output in zip(paths, re.split(r"debugfs: .*\n", text)[1:], strict=True):
            found[path].append(re.sub(r"Extended attributes:\n|  system.data.*\n", "", output))
    return {escaped_text(os.fsencode(path)): row for path, row in found.items()}


def difference(old, new, partition=0):
    changes = []
    for path in old | new:
        if old.get(path) != new.get(path):
            change = "added" if path not in old else "modified" if path in new else "removed"
            changes.append(FileChange(partition, path, change, (new.get(path) or old[path])[0]))
    return sorted(changes)


class Comparison:
    def __init__(self, before, after, unit=1024):
        """As Linux does, it takes a whole `unit` to be written."""
        self.warnings, self.reads = [], []
        old, new = (numpy.frombuffer(data, "u8").reshape(-1, unit // 8) for data in (before, after))
        step = unit // SECTOR
        units = numpy.flatnonzero((old != new).any(axis=1)).tolist()
        self.written = [range(at * step, (at + 1) * step) for at in units]
        readers = self._reader(before), self._reader(after)
        self.changes = changed_files(*readers, self.written, self.warnings.append)
        self.paths = [(change.path, change.change) for change in self.changes]

    def _reader(self, data):
        def read(offset, size):
            assert offset % SECTOR == size % SECTOR == 0
            if offset + size > len(data):
                raise OrderError("that is past the disk's end", "bad_value")
            self.reads += range(offset // SECTOR, (offset + size) // SECTOR)
            return bytes(data[offset : offset + size])

        return read


def change(image, *commands, **options):
    before = image.read_bytes()
    debugfs(image, *commands)
    return Comparison(before, image.read_bytes(), **options)


def first_block(image, path, position=0):
    return int(debugfs(image, f"bmap {path} {position}").split()[-1])


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    names = "etc/passwd etc/hosts etc/shadow etc/motd etc/same usr/bin/ls usr/lib/deep/libc"
    names += " old/a old/sub/b moving/c moving/sub/d swap/e becomes-folder becomes-file/f"
    for name in [*names.split(), *(f"big/{LONG}{number}" for number in range(150))]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{name}\n" * (30 if "big" not in name else 1))
    (root / "usr/large").write_bytes(b"large\n" * 60_000)
    (root / "usr/lib/deep/twin").hardlink_to(root / "usr/bin/ls")
    (root / "etc/link").symlink_to("passwd")
    return root


@pytest.fixture(scope="module")
def templates(tree, tmp_path_factory):
    made = {}

    def template(options):
        if options not in made:
            image = made[options] = tmp_path_factory.mktemp("image") / "image"
            tool("mke2fs", "-qF", *options.split(), "-d", tree, image, "9M")
            command = ["env", "PATH=/usr/sbin:/sbin", "e2fsck", "-fyD", image]  # Makes htrees.
            assert subprocess.run(command, capture_output=True).returncode in (0, 1)
        return made[options]

    return template


@pytest.fixture
def image(request, templates, tmp_path):
    return shutil.copy(templates(getattr(request, "param", FORMATS[1])), tmp_path / "image")


def many_changes(tree):
    source = tree / "etc/passwd"
    return [
        *("mkdir new", "mkdir new/sub", f"write {source} new/sub/file", "symlink new/link /etc"),
        *("cd new", "mknod pipe p", f"write {source} caf\udce9-\\x41-é", "cd /"),
        *(f"write {source} big/{LONG}new{number}" for number in range(30)),
        *(f"write {source} etc/hosts.new", "rm etc/hosts", "ln etc/hosts.new etc/hosts"),
        "unlink etc/hosts.new",
        *("ln etc/motd etc/renamed", "unlink etc/motd"),
        *("ln moving usr/moved", "unlink moving", "unlink usr/moved/sub/d"),
        *("mkdir swap2", "ln swap/e swap2/e", "unlink swap/e", f"write {source} swap2/g"),
        *("mkdir x", f"write {source} x/y", "rm becomes-folder", "ln x becomes-folder", "unlink x"),
        *(f"write {source} z", "rm becomes-file/f", "rmdir becomes-file", "ln z becomes-file"),
        *("unlink z", "rmdir swap", "ln swap2 swap", "unlink swap2"),
        *("rm old/sub/b", "rmdir old/sub", "rm old/a", "rmdir old", f"rm big/{LONG}77"),
        f"write {source} reuses-an-inode",
        *("sif usr/bin/ls mode 0104755", "sif usr/lib uid 70000", "sif etc/link gid 5"),
        *("ea_set etc/shadow user.note hello", "ea_set usr/bin user.note hello"),
        *("sif etc/same atime 20300101", "sif usr/lib/deep mtime 20300101"),
        "zap_block -f usr/large -p 65 80",
    ]


@pytest.mark.parametrize("image", FORMATS, indirect=True)
def test_the_changes_are_those_between_full_listings(image, tree):
    assert int(re.search(r"Flags: (\w+)", debugfs(image, "stat big"))[1], 16) & HTREE
    old = listing(image)
    result = change(image, *many_changes(tree))
    assert result.changes == difference(old, listing(image))
    assert result.warnings == []


def test_a_reused_inode_under_the_same_name_is_modified(image):
    result = change(image, "sif etc/passwd generation 7", "sif old generation 7")
    assert result.paths == [("/etc/passwd", "modified"), ("/old", "modified")]


def test_a_new_hard_link_leaves_the_old_name_unchanged(image):
    commands = "ln etc/passwd again", "sif again links_count 2", "sif again ctime 20300101"
    assert change(image, *commands).paths == [("/again", "added")]


def test_the_root_folder_can_be_modified(image):
    assert change(image, "sif / mode 040777").changes == [(0, "/", "modified", "folder")]


def test_the_journal_free_blocks_and_unused_inodes_are_no_changes(image):
    table = int(re.findall(r"inode table at (\d+)", debugfs(image, "stats"))[-1])
    blocks = first_block(image, "<8>", 5), table + 20, 9000
    result = change(image, *(f"zap_block -p 65 {block}" for block in blocks))
    assert (result.changes, result.warnings) == ([], [])
    assert len(result.reads) < 20


def test_a_write_whose_file_is_not_found_gets_a_warning(image, monkeypatch):
    monkeypatch.setattr(ext_scan, "MAX_SEARCHED", 5)
    block = first_block(image, "usr/large")
    result = change(image, f"zap_block -p 65 {block}")
    assert result.changes == []
    assert [f"the first is {block}" in warning for warning in result.warnings] == [True]


def test_a_small_change_in_a_big_tree_reads_little_and_nothing_twice(tmp_path):
    for number in range(400):
        folder = tmp_path / f"tree/{number // 20}/{number % 20}"
        folder.mkdir(parents=True)
        for name in "abcde":
            (folder / name).touch()
    image = tmp_path / "image"
    tool("mke2fs", "-qF", "-t", "ext4", "-b", 4096, "-d", tmp_path / "tree", image, "16M")
    commands = "sif 13/7/c mtime 20300101", "rm 4/11/a", "sif 4/11 mtime 20300101"
    result = change(image, *commands, unit=4096)
    assert result.paths == [("/13/7/c", "modified"), ("/4/11/a", "removed")]
    assert len(result.reads) * SECTOR < 64 << 10  # The folders alone are 1,700 KiB.
    unwritten = [at for at in result.reads if not any(at in run for run in result.written)]
    assert len(unwritten) == len(set(unwritten))


def partitioned(tmp_path, table):
    disk = tmp_path / "disk"
    partitions = make_disk(disk, table, [1] * 4)
    for partition in partitions[1:]:
        tool("mke2fs", "-qFt", "ext2", "-E", f"offset={partition.start * SECTOR}", disk, "1M")
    return disk, partitions


@pytest.mark.parametrize(("table", "last"), [("gpt", 4), ("mbr", 6)])
def test_only_written_partitions_are_read_and_they_have_linux_numbers(tmp_path, table, last):
    disk, (raw, second, untouched, fourth) = partitioned(tmp_path, table)
    before = disk.read_bytes()
    debugfs(volume(disk, second), "mkdir a")
    debugfs(volume(disk, fourth), "mkdir b")
    after = bytearray(disk.read_bytes())
    after[raw.start * SECTOR] = 1
    result = Comparison(before, after, SECTOR)
    assert result.changes == [(2, "/a", "added", "folder"), (last, "/b", "added", "folder")]
    assert [text.startswith("partition 1: was written") for text in result.warnings] == [True]
    assert not any(0 <= at - untouched.start < untouched.size for at in result.reads)


@pytest.mark.parametrize("table", ["gpt", "mbr"])
def test_files_are_still_listed_when_the_partition_table_is_wiped(tmp_path, table):
    disk, partitions = partitioned(tmp_path, table)
    before = disk.read_bytes()
    debugfs(volume(disk, partitions[1]), "mkdir a")
    result = Comparison(before, bytes(1024) + disk.read_bytes()[1024:], SECTOR)
    assert result.changes == [(2, "/a", "added", "folder")]
    assert result.warnings == ["the disk: its partition table changed"]


def test_a_loop_of_logical_partitions_ends(tmp_path):
    disk, partitions = partitioned(tmp_path, "mbr")
    after = bytearray(before := disk.read_bytes())
    struct.pack_into("<4xB3xII", after, (partitions[3].start - 63) * SECTOR + 462, 5, 0, 1)
    assert "does not end" in Comparison(before, after, SECTOR).warnings[0]


def test_a_destroyed_new_or_replaced_file_system_gets_one_warning(image, templates):
    sound, other = image.read_bytes(), templates(FORMATS[0]).read_bytes()
    blank, absurd = bytes(len(sound)), bytearray(sound)
    struct.pack_into("<I", absurd, 1024 + 24, 0xFFFFFFFF)  # The logarithm of the block size.
    cases = [(sound, blank, "destroyed"), (blank, sound, "is new"), (sound, other, "replaced")]
    for before, after, word in [*cases, (sound, absurd, "superblock is damaged")]:
        result = Comparison(before, after)
        assert result.changes == []
        assert [word in warning for warning in result.warnings] == [True]


@pytest.mark.parametrize("survived", range(0, 30, 3))
def test_a_lost_link_is_raised(image, survived):
    data, reads = image.read_bytes(), iter(range(survived))

    def read(offset, size):
        if next(reads, None) is None:
            raise LinkError("gone")
        return data[offset : offset + size]

    with pytest.raises(LinkError):
        changed_files(read, read, [range(len(data) // SECTOR)], pytest.fail)


def test_a_folder_inside_itself_is_listed_once(image):
    result = change(image, "mkdir new", "ln new new/again")
    assert result.paths == [("/new", "added"), ("/new/again", "added")]
    assert "more than one name" in result.warnings[0]


def test_a_false_parent_does_not_hide_a_change(image):
    result = change(image, "unlink old/sub/..", "ln etc old/sub/..", "mkdir old/sub/hidden")
    assert result.paths == [("/old/sub/hidden", "added")]


def test_a_cleared_inode_is_removed_though_its_name_stays(image):
    assert change(image, "clri etc/passwd").paths == [("/etc/passwd", "removed")]


def test_a_loop_of_extents_and_a_huge_size_leave_the_rest_found(image):
    node = [0xF30A | 1 << 16, 4 | 1 << 16, 0, 0, 9000, 0]  # One index entry, for block 9000.
    before = image.read_bytes()
    loop = [f"sif old block[{at}] {word}" for at, word in enumerate(node)]
    debugfs(image, "mkdir etc/new", "sif etc size 0xfffffffffffff000", *loop)
    after = bytearray(image.read_bytes())
    struct.pack_into("<6I", after, 9000 * 1024, *node)
    result = Comparison(before, after)
    assert result.paths == [("/etc/new", "added")]
    assert "loop" in result.warnings[0]


def test_what_was_found_is_kept_when_the_budget_ends(image, monkeypatch):
    commands = "ln big moved", "unlink big"
    before = image.read_bytes()
    whole = change(image, *commands).changes
    monkeypatch.setattr(limits, "MAX_STEPS", 4000)
    result = Comparison(before, image.read_bytes())
    assert set() < set(result.changes) < set(whole)
    assert "too much to compare" in result.warnings[-1]


@pytest.mark.timeout(120)
@pytest.mark.parametrize("image", [FORMATS[1], FORMATS[3], FORMATS[5]], indirect=True)
def test_random_damage_gives_only_warnings(image, tree):
    before = image.read_bytes()
    sectors = change(image, *many_changes(tree)).reads
    sound = before, image.read_bytes()
    for seed in range(12):
        chance, views = random.Random(seed), list(sound)
        damaged = views[seed % 2] = bytearray(views[seed % 2])
        for sector in chance.choices(sectors, k=chance.choice([5, 50, 300])):
            at = sector * SECTOR + chance.randrange(0, SECTOR, 4)
            damaged[at : at + 4] = chance.choice([b"\xff" * 4, b"\2\0\0\0", chance.randbytes(4)])
        result = Comparison(*views)
        assert result.changes == sorted(result.changes)
        assert len(result.warnings) <= limits.MAX_WARNINGS + 2
        assert all(warning.isprintable() for warning in result.warnings)


def test_the_library_is_loaded_only_when_needed():
    code = "import sys, underwatch.checkpoints.files; sys.exit('ext4' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

"""What we write, as util-linux and e2fsprogs read it."""

import multiprocessing
import os
import time
from pathlib import Path

import pytest

from underwatch import UnderwatchError, gpt, host
from underwatch.emulator import cache, debian
from underwatch.emulator.rootfs import RootTree


@pytest.fixture
def layer(tmp_path):
    tree = tmp_path / "layer"
    debian.merge_usr(tree)
    (tree / "bin/tool").write_text("cached")
    return tree


@pytest.fixture
def root(tmp_path, layer):
    (tmp_path / "run").mkdir()
    return RootTree(tmp_path / "run/root", [layer])


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "file"
    path.write_text("mine")
    return path


def test_partx_reads_the_partition_table_and_its_backup(tmp_path):
    image = tmp_path / "disk"
    extents = gpt.create(image, [("esp", gpt.EFI_SYSTEM, 1), ("root", gpt.LINUX_DATA, 5 << 30)])
    command = ("partx", "--noheadings", "--raw", "--output", "START,SECTORS,NAME,TYPE", image)
    expected = [
        "2048 2048 esp c12a7328-f81f-11d2-ba4b-00a0c93ec93b",
        "4096 10485760 root 0fc63daf-8483-4772-8e79-3d69d8477de4",
    ]
    assert extents == [(1 << 20, 1 << 20), (2 << 20, 5 << 30)]
    assert host.run(*command).splitlines() == expected
    with image.open("r+b") as disk:
        os.pwrite(disk.fileno(), bytes(512), 512)
    assert host.run(*command).splitlines() == expected


def test_the_root_is_a_clean_ext4_that_root_owns(tmp_path, root):
    for number in range(300):
        path = root.folder / f"home/{number}/file"
        path.parent.mkdir()
        path.write_text("x")
        if os.getuid() == 0:
            os.chown(path, 1234, 1234)
    image = tmp_path / "disk"
    (extent,) = gpt.create(image, [("root", gpt.LINUX_DATA, root.size_needed())])
    root.write_ext4(image, extent)

    volume = f"{image}?offset={extent.offset}"
    host.run("e2fsck", "-fn", volume)
    script = "".join(f"ls -p /home/{number}\n" for number in range(300))
    listing = host.run("debugfs", "-f", "-", volume, stdin=script).splitlines()
    owners = [line.split("/")[3:5] for line in listing if line.startswith("/")]
    assert owners == [["0", "0"]] * 900
    assert image.stat().st_blocks * 512 < 16 << 20


def test_the_users_umask_closes_no_folder_of_the_guest(tmp_path, file):
    umask = os.umask(0o077)
    try:
        debian.merge_usr(tmp_path / "layer")
        root = RootTree(tmp_path / "root", [tmp_path / "layer"])
        root.copy_in(file, "/new/folder/")
    finally:
        os.umask(umask)
    everything = [root.folder, *root.folder.rglob("*")]
    closed = [path for path in everything if not path.stat().st_mode & 0o004]
    assert closed == [root.folder / "root"]


def test_a_copy_over_a_cached_file_leaves_the_cache_alone(root, layer, file):
    root.copy_in(file, "/bin/tool")
    assert (root.folder / "usr/bin/tool").read_text() == "mine"
    assert (layer / "usr/bin/tool").read_text() == "cached"


@pytest.mark.parametrize(
    ("target", "place"),
    [("/a/b", "a/b"), ("a", "a"), ("/tmp", "tmp/file"), ("/new/", "new/file"), ("/../../a", "a")],
)
def test_a_file_lands_where_cp_would_put_it(root, file, target, place):
    root.copy_in(file, target)
    assert (root.folder / place).read_text() == "mine"


def test_links_in_the_guest_do_not_lead_a_copy_onto_the_host(tmp_path, root, file):
    outside = tmp_path / "outside"
    outside.mkdir()
    (root.folder / "link").symlink_to(outside)
    root.copy_in(file, "/link/file")
    assert not list(outside.iterdir())
    assert (root.folder / outside.relative_to("/") / "file").read_text() == "mine"


def test_a_copy_below_a_file_is_refused(root, file):
    with pytest.raises(UnderwatchError, match="cannot copy"):
        root.copy_in(file, "/etc/passwd/file")


def fill_slowly(folder):
    with Path(os.environ["UNDERWATCH_CACHE"], "fills").open("a") as fills:
        fills.write("x")
    time.sleep(0.3)
    (folder / "done").touch()


def use_the_cache(_):
    return (cache.cached("thing", "filling", fill_slowly, print) / "done").exists()


def test_processes_that_want_the_same_thing_fill_the_cache_once(tmp_path, monkeypatch):
    monkeypatch.setenv("UNDERWATCH_CACHE", str(tmp_path))
    with multiprocessing.get_context("fork").Pool(3) as pool:
        assert pool.map(use_the_cache, range(3)) == [True] * 3
    assert (tmp_path / "fills").read_text() == "x"


def test_abandoned_scratch_folders_go_and_those_in_use_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("UNDERWATCH_CACHE", str(tmp_path))
    with cache.Scratch() as first:
        (first.parent / "abandoned/root").mkdir(parents=True)
        with cache.Scratch() as second:
            assert set(first.parent.iterdir()) == {first, second}
    assert not list(first.parent.iterdir())

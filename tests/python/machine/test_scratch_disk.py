"""The file of `--scratch` gets a partition, unless it holds something of value."""

import os

import pytest

from underwatch import UnderwatchError, gpt, host
from underwatch.emulator import scratch_disk

MIB = 1 << 20
HEADER = b"Underwatch scratch".ljust(24, b"\0") + b"and so on"


@pytest.fixture
def image(tmp_path):
    path = tmp_path / "scratch"
    path.write_bytes(bytes(4 * MIB))
    return path


def put(image, offset, data):
    with image.open("r+b") as file:
        os.pwrite(file.fileno(), data, offset)


def partitions(image):
    return host.run("partx", "--noheadings", "--raw", "-o", "START,SECTORS,UUID", image).split()


def assert_refused(image):
    before = image.read_bytes()
    with pytest.raises(UnderwatchError, match="holds other data"):
        scratch_disk.prepare(image)
    assert image.read_bytes() == before


def test_a_new_file_is_a_sparse_gibibyte_with_one_partition(tmp_path):
    scratch_disk.create_if_missing(image := tmp_path / "new")
    scratch_disk.prepare(image)
    scratch_disk.prepare(image)  # No loader has written a header yet.
    assert partitions(image) == ["2048", str(1022 * 2048), str(gpt.guid("scratch"))]
    assert image.stat().st_size == 1 << 30
    assert image.stat().st_blocks * 512 < MIB


def test_a_journal_is_kept_and_its_partition_grows_with_the_file(image):
    put(image, MIB, journal := HEADER.ljust(2 * MIB, b"j"))
    for size in (4 * MIB, 8 * MIB + 512):
        os.truncate(image, size)
        scratch_disk.create_if_missing(image)
        scratch_disk.prepare(image)
        assert partitions(image)[:2] == ["2048", str((size // MIB - 2) * 2048)]
        assert image.stat().st_size == size
        assert image.read_bytes()[MIB : 3 * MIB] == journal


@pytest.mark.parametrize("offset", [0, 510, 1080, MIB - 1, MIB, MIB + (128 << 10) - 1])
def test_a_file_with_anything_at_its_start_is_left_alone(image, offset):
    put(image, offset, b"x")
    assert_refused(image)


def test_a_scratch_partition_that_was_put_to_another_use_is_left_alone(image):
    scratch_disk.prepare(image)
    put(image, MIB + 1080, b"\x53\xef")
    assert_refused(image)


def test_a_disk_with_other_partitions_is_left_alone(image):
    gpt.create(image, [("first", gpt.LINUX_DATA, MIB), ("second", gpt.LINUX_DATA, MIB)])
    assert_refused(image)
    put(image, MIB, HEADER)
    assert_refused(image)

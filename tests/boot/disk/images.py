"""Disk images with partitions and file systems, made by the host's own tools."""

import re
import struct
import subprocess
import uuid
import zlib
from typing import NamedTuple

from tests.boot.hardware import device

SECTOR, MIB = 512, 1 << 20
LINUX_DATA = uuid.UUID("0fc63daf-8483-4772-8e79-3d69d8477de4")


class Partition(NamedTuple):
    path: str  # In the guest.
    number: int
    start: int  # In sectors, as is the size.
    size: int


def tool(*arguments):
    command = ["env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _mbr(*entries):
    table = b"".join(struct.pack("<4xB3xII", *entry) for entry in entries)
    return bytes(446) + table.ljust(64, b"\0") + b"\x55\xaa"


def make_disk(image, table, sizes):
    """With an MBR, those after the second are logical, and none starts at a whole page."""
    starts = [2048 + (sum(sizes[:at]) + at) * MIB // SECTOR for at in range(len(sizes) + 1)]
    end, counts = starts.pop() + 2048, [size * MIB // SECTOR for size in sizes]
    numbers = range(1, len(sizes) + 1)
    if table == "gpt":
        sectors = _gpt(starts, counts, end)
    else:
        starts = [start + 63 for start in starts]
        numbers = [1, 2, *range(5, len(sizes) + 3)]
        sectors = _mbr_chain(starts, counts, end)
    with image.open("wb") as file:
        file.truncate(end * SECTOR)
        for sector, data in sectors.items():
            file.seek(sector * SECTOR)
            file.write(data)
    return [
        Partition(device(1, row[0]), *row) for row in zip(numbers, starts, counts, strict=False)
    ]


def _gpt(starts, counts, end):
    entries = b"".join(
        struct.pack(
            "<16s16sQQ80x", LINUX_DATA.bytes_le, uuid.uuid4().bytes, start, start + count - 1
        )
        for start, count in zip(starts, counts, strict=True)
    ).ljust(128 * 128, b"\0")

    def header(crc):
        places = (1, end - 1, 34, end - 34, LINUX_DATA.bytes, 2, 128, 128, zlib.crc32(entries))
        return struct.pack("<8sIII4xQQQQ16sQIII", b"EFI PART", 0x10000, 92, crc, *places)

    return {0: _mbr((0xEE, 1, end - 1)), 1: header(zlib.crc32(header(0))), 2: entries}


def _mbr_chain(starts, counts, end):
    tables = [start - 63 for start in starts[2:]]
    entries = [(0x83, start, count) for start, count in zip(starts[:2], counts, strict=False)]
    sectors = {0: _mbr(*entries, *[(0x05, first, end - first) for first in tables[:1]])}
    for at, here in enumerate(tables):
        links = [
            (0x05, later - tables[0], counts[at + 3] + 63) for later in tables[at + 1 : at + 2]
        ]
        sectors[here] = _mbr((0x83, 63, counts[at + 2]), *links)
    return sectors


def make_file_system(image, partition, kind, block=4096):
    extended = f"offset={partition.start * SECTOR},assume_storage_prezeroed=1,nodiscard"
    tool(
        "mke2fs",
        "-qF",
        "-t",
        kind,
        "-b",
        block,
        "-E",
        extended,
        image,
        partition.size * SECTOR // block,
    )


def make_ntfs(image, partition, cluster):
    """Ntfs-3g's tools take no offset, so they work on a copy of the partition."""
    with (copy := image.with_suffix(".ntfs")).open("wb") as file:
        file.truncate(partition.size * SECTOR)
    tool("mkntfs", "-qFf", "-c", cluster, "-p", partition.start, copy)
    with image.open("r+b") as file:
        file.seek(partition.start * SECTOR)
        file.write(copy.read_bytes())


def ntfs_sectors_of(image, partition, cluster, file):
    """The first of each page of a file's data."""
    with image.open("rb") as disk:
        disk.seek(partition.start * SECTOR)
        (copy := image.with_suffix(".ntfs")).write_bytes(disk.read(partition.size * SECTOR))
    text = tool("ntfsinfo", "-fvF", file, copy)
    runs = re.findall(r"^\t\t\t0x\w+\s+(0x\w+)\s+(0x\w+)$", text, re.MULTILINE)
    return {
        partition.start + (int(first, 16) * cluster + offset) // SECTOR
        for first, count in runs
        for offset in range(0, int(count, 16) * cluster, 4096)
    }


def volume(image, partition):
    return f"{image}?offset={partition.start * SECTOR}"


def blocks_of(image, partition, file):
    """Those of its map too."""
    return list(
        map(
            int,
            re.findall(r"\d+", tool("debugfs", "-R", f"blocks {file}", volume(image, partition))),
        )
    )


def data_blocks_of(image, partition, file):
    text = tool("debugfs", "-R", f"stat {file}", volume(image, partition))
    runs = re.findall(r"\(\d+(?:-\d+)?\):(\d+)(?:-(\d+))?", text)
    return [block for first, last in runs for block in range(int(first), int(last or first) + 1)]

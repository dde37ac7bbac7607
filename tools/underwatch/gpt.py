"""Writes a GUID partition table (UEFI specification, chapter 5)."""

import os
import struct
import uuid
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from underwatch.units import MIB, SECTOR

EFI_SYSTEM = uuid.UUID("c12a7328-f81f-11d2-ba4b-00a0c93ec93b")
LINUX_DATA = uuid.UUID("0fc63daf-8483-4772-8e79-3d69d8477de4")

HEADER = struct.Struct("<8sIII4xQQQQ16sQIII")
ENTRY = struct.Struct("<16s16sQQ8x72s")
PROTECTIVE_MBR = struct.Struct("<446xx3sB3sII48x2s")
PROTECTIVE_TYPE = 0xEE
MOST_MBR_SECTORS = 0xFFFFFFFF
REVISION = 0x10000
ENTRIES = 128
TABLE_SECTORS = ENTRIES * ENTRY.size // SECTOR


class Extent(NamedTuple):
    """A partition's place in the image, in bytes."""

    offset: int
    size: int


class Partition(NamedTuple):
    name: str
    kind: uuid.UUID
    extent: Extent


def create(image: Path, partitions: Sequence[tuple[str, uuid.UUID, int]]) -> list[Extent]:
    """Makes a sparse image from each partition's name, type and least size."""
    placed, offset = [], MIB
    for name, kind, least_size in partitions:
        size = -(-least_size // MIB) * MIB
        placed.append(Partition(name, kind, Extent(offset, size)))
        offset += size
    with image.open("wb") as file:
        file.truncate(offset + MIB)
        write_table(file, "disk", placed)
    return [partition.extent for partition in placed]


def write_table(file: BinaryIO, disk_name: str, partitions: Sequence[Partition]) -> None:
    """Writes only within the first and the last MiB of the image."""
    table = b""
    for name, kind, (offset, size) in partitions:
        sectors = (offset // SECTOR, (offset + size) // SECTOR - 1)
        table += ENTRY.pack(kind.bytes_le, guid(name).bytes_le, *sectors, name.encode("utf-16-le"))
    table = table.ljust(TABLE_SECTORS * SECTOR, b"\0")
    end = file.seek(0, os.SEEK_END) // SECTOR - 1

    def header(here: int, other: int, table_at: int) -> bytes:
        usable = (2 + TABLE_SECTORS, end - TABLE_SECTORS - 1)
        rest = (here, other, *usable, guid(disk_name).bytes_le, table_at, ENTRIES, ENTRY.size)

        def pack(crc: int) -> bytes:
            return HEADER.pack(b"EFI PART", REVISION, HEADER.size, crc, *rest, zlib.crc32(table))

        return pack(zlib.crc32(pack(0))).ljust(SECTOR, b"\0")

    covered = min(end, MOST_MBR_SECTORS)
    file.seek(0)
    file.write(
        PROTECTIVE_MBR.pack(b"\0\2\0", PROTECTIVE_TYPE, b"\xff" * 3, 1, covered, b"\x55\xaa")
    )
    file.write(header(1, end, 2) + table)
    file.seek((end - TABLE_SECTORS) * SECTOR)
    file.write(table + header(end, 1, end - TABLE_SECTORS))


def listed_in(start: bytes) -> list[tuple[uuid.UUID, int]]:
    """The GUID and offset of each partition, if these first bytes of an image have a GPT."""
    if not start.startswith(b"EFI PART", SECTOR):
        return []
    entries = ENTRY.iter_unpack(start[2 * SECTOR : (2 + TABLE_SECTORS) * SECTOR])
    return [
        (uuid.UUID(bytes_le=own), first * SECTOR) for kind, own, first, *_ in entries if any(kind)
    ]


def guid(name: str) -> uuid.UUID:
    """Of the partition or disk of this name. The same in every run, so that runs repeat."""
    return uuid.uuid5(LINUX_DATA, f"underwatch {name}")

"""The file of `--scratch`: a disk with one partition, whose content cow/journal.h describes."""

from contextlib import suppress
from pathlib import Path

from underwatch import gpt
from underwatch.errors import UnderwatchError
from underwatch.units import MIB, SECTOR

PARTITION = "scratch"
MAGIC = b"Underwatch scratch\0"
NEW_SIZE = 1024 * MIB
LEAST_SIZE = 3 * MIB  # The smallest partition, between the two copies of its table.
BLANK_SIZE = 128 << 10  # The loader takes a partition that starts with this many zeros.


def check(image: Path) -> None:
    """Refuses a file that is too small, or that may hold something of value."""
    size = image.stat().st_size
    if size < LEAST_SIZE or size % SECTOR:
        raise UnderwatchError(
            f"--scratch: {image} has {size} bytes: give a new name, or a file of at least "
            f"{LEAST_SIZE // MIB} MiB in {SECTOR}-byte sectors"
        )
    with image.open("rb") as file:
        table, content = file.read(MIB), file.read(BLANK_SIZE)
    partitions = gpt.listed_in(table)
    if content.startswith(MAGIC):
        is_free = all(offset == MIB for _, offset in partitions)
    else:
        is_ours = partitions == [(gpt.guid(PARTITION), MIB)]
        is_free = (is_ours or not any(table)) and not any(content)
    if not is_free:
        raise UnderwatchError(f"--scratch: {image} holds other data: give a new or blank file")


def create_if_missing(image: Path) -> None:
    with suppress(FileExistsError), image.resolve().open("xb") as file:
        file.truncate(NEW_SIZE)


def prepare(image: Path) -> None:
    """Fits the partition to the file, and keeps its journal. The caller has locked the file."""
    check(image)
    extent = gpt.Extent(MIB, (image.stat().st_size // MIB - 2) * MIB)
    with image.open("r+b") as file:
        gpt.write_table(file, "scratch disk", [gpt.Partition(PARTITION, gpt.LINUX_DATA, extent)])

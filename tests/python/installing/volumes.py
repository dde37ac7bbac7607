"""EFI system partitions that are made, and read back, by other tools than ours."""

import subprocess
import sys
import tempfile
from pathlib import Path

from underwatch import host

SHIM, GRUB, WINDOWS = b"MZ shim", b"MZ GRUB", b"MZ bootmgfw"
DEBIAN = {
    "EFI/debian/shimx64.efi": SHIM,
    "EFI/debian/grubx64.efi": GRUB,
    "EFI/Boot/bootx64.efi": SHIM,
}
OFFSET, SIZE = 3 << 20, 40 << 20
TABLES = {
    "gpt": "label: gpt\nstart=1MiB, size=1MiB\nstart=3MiB, size=40MiB, type=uefi\n",
    "dos": "label: dos\nstart=3MiB, size=40MiB, type=ef\n",
}


def make_folder(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def make_disk(image, files, table=TABLES["gpt"], offsets=(OFFSET,)):
    with image.open("wb") as file:
        file.truncate(100 << 20)
    host.run("sfdisk", "-q", image, stdin=table)
    for offset in offsets:
        host.run("mkfs.fat", "-F32", "-s1", f"--offset={offset // 512}", image, str(SIZE >> 10))
        with tempfile.TemporaryDirectory() as scratch:
            tree = make_folder(Path(scratch), files)
            host.run("mcopy", "-i", f"{image}@@{offset}", "-s", *tree.iterdir(), "::")
    return image


def contents(target, offset=OFFSET):
    """Each file's bytes and None for each folder, by its path in lower case."""
    if target.is_dir():
        return {
            str(path.relative_to(target)).lower(): path.read_bytes() if path.is_file() else None
            for path in target.rglob("*")
        }
    with tempfile.TemporaryDirectory() as scratch:
        host.run("mcopy", "-i", f"{target}@@{offset}", "-s", "::*", scratch)
        return contents(Path(scratch))


def check_fat(image, offset=OFFSET):
    with tempfile.TemporaryDirectory() as scratch:
        options = ("bs=1M", f"skip={offset >> 20}", "conv=sparse")
        host.run("dd", f"if={image}", f"of={scratch}/part", *options)
        host.run("fsck.fat", "-n", f"{scratch}/part")


def command(*arguments):
    program = Path(sys.executable).with_name("underwatch")
    return subprocess.run([program, *arguments], input="", capture_output=True, text=True)

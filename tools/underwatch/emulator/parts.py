"""The parts of a machine that come from Debian, each prepared in the cache on first use."""

import hashlib
import lzma
import re
import shutil
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from underwatch import host
from underwatch.emulator import debian
from underwatch.emulator.cache import Progress, cached
from underwatch.errors import UnderwatchError

GENERIC = "-generic"
STOCK_KERNELS = {"6.1": "linux-image-cloud-amd64", "6.12": "linux-image-6.12-cloud-amd64"}
KERNEL_PACKAGES = STOCK_KERNELS | {
    version + GENERIC: package.replace("-cloud", "") for version, package in STOCK_KERNELS.items()
}
# Most of a generic kernel's modules are for devices that no emulated machine has, and each would
# be copied at every boot.
WANTED_DRIVERS = (
    *("acpi", "ata", "base", "block", "cdrom", "char", "md", "nvme", "pci"),
    *("net/*.ko*", "net/ethernet/intel/e1000", "scsi/*.ko*"),
)

# Links that the packages' scripts would have made.
ALTERNATIVES = {"cc": "gcc", "c++": "g++"}

# The x86 boot protocol: Documentation/arch/x86/boot.rst in Linux.
SETUP_HEADER = struct.Struct("<2s512x4s8xH")
VERSION_STRING_BASE = 0x200


class Kernel(NamedTuple):
    image: Path
    layer: Path | None
    """A tree for the guest's root that holds the kernel's modules, if it has any."""


def firmware(progress: Progress, name: str = "ovmf/OVMF.fd") -> Path:
    """A file of Debian's OVMF package, by its path in /usr/share."""

    def fill(tree: Path) -> None:
        debian.unpack_alone("ovmf", tree)

    return cached("ovmf", "fetching the firmware", fill, progress) / "usr/share" / name


def busybox(progress: Progress) -> Path:
    """A tree with BusyBox and a link for each of its commands."""

    def fill(tree: Path) -> None:
        debian.unpack_alone("busybox-static", tree)
        for command in host.run(tree / "bin/busybox", "--list").split():
            if command != "busybox":
                (tree / "bin" / command).symlink_to("busybox")

    return cached("busybox", "fetching BusyBox", fill, progress)


def packages(names: Sequence[str], progress: Progress) -> Path:
    """A tree with the packages and all that they depend on."""
    names = sorted(set(names))

    def fill(tree: Path) -> None:
        debian.unpack_with_dependencies(names, tree)
        for link, target in ALTERNATIVES.items():
            if (tree / "usr/bin" / target).is_symlink():
                (tree / "usr/bin" / link).symlink_to(target)

    key = _digest(" ".join(names).encode())
    return cached(f"packages-{key}", f"fetching {', '.join(names)}", fill, progress)


def kernel(choice: str | Path, progress: Progress) -> Kernel:
    """A stock kernel by its version, or the user's by its path."""
    if isinstance(choice, Path):
        return Kernel(choice, _modules_for(choice, progress))

    def fill(tree: Path) -> None:
        debian.unpack_kernel(KERNEL_PACKAGES[choice], tree)
        if choice.endswith(GENERIC):
            _prune_drivers(tree)
        _index_modules(tree, progress)

    tree = cached(f"linux-{choice}", f"fetching Linux {choice}", fill, progress)
    return Kernel(next(tree.glob("boot/vmlinuz-*")), tree)


def kernel_release(image: Path) -> str:
    """What `uname -r` will say. Refuses a file that UEFI firmware could not start as Linux."""
    with image.open("rb") as file:
        header = file.read(SETUP_HEADER.size).ljust(SETUP_HEADER.size)
        efi_magic, linux_magic, version_offset = SETUP_HEADER.unpack(header)
        if (efi_magic, linux_magic) != (b"MZ", b"HdrS"):
            raise UnderwatchError(
                f"{image} is not a Linux kernel with an EFI stub: give a bzImage or vmlinuz file"
            )
        file.seek(VERSION_STRING_BASE + version_offset)
        return file.read(256).partition(b"\0")[0].partition(b" ")[0].decode(errors="replace")


def _modules_for(image: Path, progress: Progress) -> Path | None:
    """Looks where an installation puts a kernel's modules, then among the stock kernels."""
    release = kernel_release(image)
    for root in (image.parent.parent, image.parent):
        if (modules := root / "lib/modules" / release / "kernel").is_dir():
            return _import_modules(image, modules.parent, progress)
    if found := re.fullmatch(r"(\d+\.\d+)\..*?(-cloud)?-amd64", release):
        version = found[1] + ("" if found[2] else GENERIC)
        if version in KERNEL_PACKAGES:
            stock = kernel(version, progress)
            if kernel_release(stock.image) == release:
                return stock.layer
    return None


def _prune_drivers(tree: Path) -> None:
    (modules,) = tree.glob("lib/modules/*/kernel")
    shutil.rmtree(modules / "sound")
    drivers = modules / "drivers"
    wanted = {path for pattern in WANTED_DRIVERS for path in drivers.glob(pattern)}
    for module in list(drivers.rglob("*.ko*")):
        if wanted.isdisjoint([module, *module.parents]):
            module.unlink()


def _import_modules(image: Path, modules: Path, progress: Progress) -> Path:
    def fill(tree: Path) -> None:
        debian.merge_usr(tree)
        shutil.copytree(modules, tree / "lib/modules" / modules.name, symlinks=True)
        _index_modules(tree, progress)

    ages = sorted(path.lstat().st_mtime_ns for path in modules.rglob("*.ko*"))
    key = _digest(image.read_bytes() + repr(ages).encode())
    return cached(f"modules-{key}", f"indexing the modules of {image.name}", fill, progress)


def _index_modules(tree: Path, progress: Progress) -> None:
    (modules,) = (tree / "lib/modules").iterdir()
    for packed in list(modules.rglob("*.ko.xz")):  # Unpacking is slow in the emulator.
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
        packed.unlink()
    host.run(busybox(progress) / "bin/busybox", "depmod", "-b", tree, modules.name)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]

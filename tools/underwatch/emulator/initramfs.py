"""The smallest initramfs that reaches the root: the agent, and the drivers for its disk."""

import stat
from pathlib import Path

from underwatch.emulator.hardware import Controller
from underwatch.paths import data_file

DISK_DRIVERS = {
    Controller.IDE: ("ata_piix.ko", "sd_mod.ko"),
    Controller.AHCI: ("ahci.ko", "sd_mod.ko"),
    Controller.NVME: ("nvme.ko",),
}
FILE_SYSTEM_DRIVERS = ("crc32c_generic.ko", "ext4.ko")


def build(kernel_layer: Path | None, controller: Controller, root_partition: int) -> bytes:
    """An uncompressed archive in cpio's "newc" format. The agent loads modules in name order."""
    entries = [
        ("init", stat.S_IFREG | 0o755, data_file("underwatch-agent").read_bytes()),
        ("modules", stat.S_IFDIR | 0o755, b""),
        ("root-device", stat.S_IFLNK | 0o777, controller.device(0, root_partition).encode()),
    ]
    drivers = DISK_DRIVERS[controller] + FILE_SYSTEM_DRIVERS
    for index, module in enumerate(_load_order(kernel_layer, drivers) if kernel_layer else []):
        name = f"modules/{index:02}-{module.name}"
        entries.append((name, stat.S_IFREG | 0o644, module.read_bytes()))
    entries.append(("TRAILER!!!", 0, b""))
    return b"".join(_entry(inode, *entry) for inode, entry in enumerate(entries, start=1))


def _load_order(layer: Path, drivers: tuple[str, ...]) -> list[Path]:
    """Those of the drivers that are modules in this kernel, each after all that it needs."""
    (index,) = layer.glob("lib/modules/*/modules.dep")
    lines = (line.partition(":") for line in index.read_text().splitlines())
    needs = {module: others.split() for module, _, others in lines}
    order: dict[str, None] = {}

    def add(module: str) -> None:
        for other in needs[module]:
            add(other)
        order[module] = None

    for driver in drivers:
        for module in needs:
            if module.endswith(f"/{driver}"):
                add(module)
    return [index.parent / module for module in order]


def _entry(inode: int, name: str, mode: int, data: bytes) -> bytes:
    owner, links, time, devices, checksum = (0, 0), 1, 0, (0, 0, 0, 0), 0
    fields = (inode, mode, *owner, links, time, len(data), *devices, len(name) + 1, checksum)
    header = "070701" + "".join(f"{field:08x}" for field in fields)
    return _pad(f"{header}{name}\0".encode()) + _pad(data)


def _pad(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)

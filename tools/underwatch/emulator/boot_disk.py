"""The machine's first disk: an EFI system partition, and for the default guest two more."""

import shutil
from pathlib import Path

from underwatch import gpt, host
from underwatch.emulator import initramfs, parts, scratch_disk, wiring
from underwatch.emulator.cache import Progress
from underwatch.emulator.hardware import uart_clock
from underwatch.emulator.options import Plan
from underwatch.emulator.rootfs import RootTree
from underwatch.paths import data_file
from underwatch.units import MIB, SECTOR

KERNEL_ARGUMENTS = (
    r"initrd=\initrd console=ttyS0,115200 quiet "
    # For a faster boot, without: cipher self-tests, numbers for the enum names in tracefs's format
    # files, and entropy from timing jitter, of which an emulator has none.
    "cryptomgr.notests initcall_blacklist=trace_eval_init,jent_mod_init"
)
FALLBACK_LOADER = r"\EFI\BOOT\BOOTX64.EFI"
HYPERVISOR = r"\EFI\underwatch\underwatch.efi"
SETTINGS = r"\EFI\underwatch\underwatch.conf"
ROOT_PARTITION, TRANSFER_PARTITION = 2, 3
CDROM_SECTOR = 2048
FAT_SLACK = 32 * MIB

Files = dict[str, Path | bytes]


def build(
    plan: Plan, image: Path, emulator_arguments: str, progress: Progress
) -> gpt.Extent | None:
    """Returns the partition through which files leave the default guest, if it is that one."""
    options = plan.options
    root = None
    files: Files
    if options.boot_disk:
        # Told to start itself, platform.efi looks for that path on the other disks.
        theirs = options.boot_loader or FALLBACK_LOADER
        files, (loader, arguments) = (
            {},
            (theirs, "") if options.native else (FALLBACK_LOADER, theirs),
        )
    elif options.efi_program:
        loader, arguments = r"\program.efi", options.append
        files = {loader: Path(options.efi_program)}
    else:
        kernel = parts.kernel(plan.kernel, progress)
        root = _gather_root(plan, root_layers(plan, kernel, progress), image.parent / "root")
        loader = r"\vmlinuz.efi"
        arguments = f"{KERNEL_ARGUMENTS} {emulator_arguments} {options.append}"
        initrd = initramfs.build(kernel.layer, plan.controller, ROOT_PARTITION)
        files = {loader: kernel.image, r"\initrd": initrd}
    files |= _boot_chain(plan, loader, arguments.strip())

    progress("preparing the disk")
    staged = image.parent / "esp"
    fat_size = _stage(files, staged) + FAT_SLACK
    if options.boot_disk:
        _write_cdrom(staged, image, fat_size)
        return None
    layout = [("esp", gpt.EFI_SYSTEM, fat_size)]
    if root:
        size = root.size_needed()
        layout += [("root", gpt.LINUX_DATA, size), ("transfer", gpt.LINUX_DATA, size)]
    extents = gpt.create(image, layout)
    _write_fat(staged, image, extents[0])
    if root:
        root.write_ext4(image, extents[1])
    return extents[2] if root else None


def settings(plan: Plan, loader: str, arguments: str) -> bytes:
    """The text of underwatch.conf."""
    options = plan.options
    if options.raw_settings is not None:
        return options.raw_settings
    values = {
        "next": loader,
        "next_options": arguments,
        "machine": "emulated",
        "port": "com2",
        "baud": options.baud,
        "uart_clock": uart_clock(options.baud),
        "services": ",".join(plan.services) or "none",
        "pool": plan.pool,
        "lossless": "yes" if options.lossless else "no",
        "orders": "yes",
        "inflation": "" if options.inflation else "no",
        "on_failure": "halt",
        "scratch": gpt.guid(scratch_disk.PARTITION) if options.scratch else "",
        "transient": gpt.guid("root") if plan.has_agent else "",
        **plan.settings,
    }
    # The host reads this partition from the image, so writes to it must never be held back.
    if plan.has_agent and (others := plan.settings.get("exempt", "")).lower() != "none":
        values["exempt"] = f"{gpt.guid('transfer')}, {others}".rstrip(", ")
    return "".join(f"{key} = {value}\n" for key, value in values.items() if value != "").encode()


def _boot_chain(plan: Plan, loader: str, arguments: str) -> Files:
    """The firmware starts platform.efi, which starts each program in next.txt."""
    files: Files = {FALLBACK_LOADER: data_file("platform.efi")}
    programs = []
    if plan.options.efi_before:
        files[r"\before.efi"] = Path(plan.options.efi_before)
        programs.append(r"\before.efi")
    if plan.options.native:
        programs.append(f"{loader} {arguments}".strip())
    else:
        files[HYPERVISOR] = data_file("underwatch.efi")
        files[SETTINGS] = settings(plan, loader, arguments)
        programs.append(HYPERVISOR)
    files[r"\EFI\BOOT\next.txt"] = "".join(f"{line}\n" for line in programs).encode()
    return files


def root_layers(plan: Plan, kernel: parts.Kernel, progress: Progress) -> list[Path]:
    """The cached trees that make up the default guest, from the bottom."""
    layers = [parts.busybox(progress)]
    if kernel.layer:
        layers.append(kernel.layer)
    if plan.packages:
        layers.append(parts.packages(plan.packages, progress))
    return layers


def _gather_root(plan: Plan, layers: list[Path], folder: Path) -> RootTree:
    root = RootTree(folder, layers)
    root.install(data_file("underwatch-agent"), "/sbin/underwatch-agent")
    root.install(data_file("uw"), "/bin/uw")
    root.link("/bin/uw", "/usr/local/bin/uw")  # Where untrusted programs are sent.
    if plan.has_network:
        wiring.equip(root, has_card=plan.guest_has_card, trusted=plan.trusted)
    for source, target in plan.copies:
        root.copy_in(source, target)
    return root


def _stage(files: Files, folder: Path) -> int:
    """Lays the files out in a folder, and returns their total size."""
    size = 0
    for name, content in files.items():
        path = folder.joinpath(*name.split("\\"))
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, path)
        else:
            path.write_bytes(content)
        size += path.stat().st_size
    return size


def _write_cdrom(folder: Path, image: Path, size: int) -> None:
    """Leaves the first disk's place to the user's. Firmware boots a bare FAT volume from a CD."""
    size -= size % MIB
    with image.open("wb") as file:
        file.truncate(size)
    _write_fat(folder, image, gpt.Extent(0, size), CDROM_SECTOR)


def _write_fat(folder: Path, image: Path, extent: gpt.Extent, sector: int = SECTOR) -> None:
    volume = ("-i", f"{image.name}@@{extent.offset}")
    geometry = ("-M", str(sector), "-T", str(extent.size // sector), "-h", "16", "-s", "32")
    host.run("mformat", *volume, *geometry, "::", cwd=image.parent)
    host.run("mcopy", *volume, "-s", *sorted(folder.iterdir()), "::", cwd=image.parent)

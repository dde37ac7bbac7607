"""Writes what other tools need to know of the guest's kernel."""

import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from underwatch.errors import UnderwatchError
from underwatch.guest import Guest
from underwatch.interop import libvmi
from underwatch.interop.isf import isf
from underwatch.interop.vmlinux import vmlinux as vmlinux_image
from underwatch.linux import Kernel
from underwatch.linux.symbols import Symbols
from underwatch.paths import AnyPath
from underwatch.text import printable

_NAMES = {
    "isf": "isf.json",
    "system_map": "System.map",
    "vmlinux": "vmlinux",
    "vmcoreinfo": "VMCOREINFO",
    "libvmi": "libvmi.conf",
    "gdbinit": "gdbinit",
}


@dataclass(frozen=True)
class ProfileFiles:
    kernel: str  # Its release.
    slide: int
    files: dict[str, Path]  # By kind: "isf", "system_map", "vmlinux" and so on.
    warnings: list[str]


def write_profile(
    guest: Guest,
    folder: AnyPath,
    *,
    vmlinuz: AnyPath | None = None,
    force: bool = False,
    progress: Callable[[str], None] | None = None,
) -> ProfileFiles:
    """Renews a profile of the same kernel, and replaces any other files only with `force`."""
    progress = progress or (lambda step: None)
    folder = Path(folder).absolute()
    paths = {kind: folder / name for kind, name in _NAMES.items()}
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UnderwatchError(f"cannot write into {folder}: give a folder of yours")

    kernel = guest.kernel(vmlinuz, progress)
    progress("converting the kernel's types")
    linked = kernel.symbols.slid(0)
    contents = {"isf": json.dumps(isf(linked, kernel.types, kernel.banner)).encode()}
    if not force:
        _check_replaceable(paths, contents["isf"])
    contents |= {
        "system_map": _system_map(linked),
        "vmlinux": vmlinux_image(linked, kernel.types, kernel.build_id),
        "libvmi": os.fsencode(libvmi.settings(kernel, paths["system_map"], paths["isf"])),
        "gdbinit": os.fsencode(_gdbinit(kernel, paths["vmlinux"])),
        "vmcoreinfo": kernel.vmcoreinfo(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
        for kind, path in paths.items():
            (whole := Path(scratch) / path.name).write_bytes(contents[kind])
            whole.replace(path)
    return ProfileFiles(kernel.release, kernel.slide, paths, _warnings(kernel, folder))


def _check_replaceable(paths: dict[str, Path], new_isf: bytes) -> None:
    """A folder may hold the only profile for an older dump, or a real vmlinux."""
    if paths["isf"].is_file() and _identity(paths["isf"].read_bytes()) == _identity(new_isf):
        return
    for path in paths.values():
        if os.path.lexists(path):
            raise UnderwatchError(
                f"{path} exists, and is no part of this kernel's profile:"
                " choose another folder, or pass --force"
            )


def _identity(isf_file: bytes) -> object:
    try:
        content = json.loads(isf_file)
        return content["metadata"]["linux"], content["symbols"].get("linux_banner")
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def _system_map(symbols: Symbols) -> bytes:
    lines = (printable(f"{address:016x} {type} {name}") for name, address, type in symbols)
    return "".join(f"{line}\n" for line in lines).encode()


def _gdbinit(kernel: Kernel, vmlinux: Path) -> str:
    quoted = str(vmlinux).replace("\\", "\\\\").replace('"', '\\"')
    return f'symbol-file -o {kernel.slide:#x} "{quoted}"\n'


def _warnings(kernel: Kernel, folder: Path) -> list[str]:
    warnings = []
    if kernel.levels == 5:
        warnings.append("libvmi and Volatility cannot walk 5-level tables: boot with no5lvl")
    if not libvmi.accepts(folder):
        warnings.append(f"libvmi cannot parse the path {folder}: use letters, digits and `._-@`")
    return warnings

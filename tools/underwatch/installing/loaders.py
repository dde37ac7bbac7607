"""The places on an EFI system partition, and which of its programs boots the operating system."""

from underwatch.errors import UnderwatchError
from underwatch.installing import program
from underwatch.installing.firmware import BootMenu
from underwatch.installing.volumes import Volume

OWN = r"\EFI\underwatch\underwatch.efi"
FALLBACK = r"\EFI\BOOT\BOOTX64.EFI"
KEPT = r"\EFI\BOOT\before-underwatch.efi"
"""What was at the fallback path. It stays in its folder, where it may look for its other files."""
WINDOWS = r"\EFI\Microsoft\Boot\bootmgfw.efi"

# In a vendor's folder, the first of these starts the others.
_USUAL_NAMES = ("shimx64.efi", "systemd-bootx64.efi", "refind_x64.efi", "grubx64.efi")
# With this beside it, shim at the fallback path only makes boot entries, and boots nothing.
_SHIM_ENTRY_MAKER = r"\EFI\BOOT\fbx64.efi"


def vendors_loaders(volume: Volume) -> list[str]:
    found = []
    for vendor in volume.names_in(r"\EFI"):
        if vendor.lower() != "boot":
            names = [name.lower() for name in volume.names_in(rf"\EFI\{vendor}")]
            found += [rf"\EFI\{vendor}\{name}" for name in _USUAL_NAMES if name in names][:1]
    return found + [WINDOWS] * volume.has(WINDOWS)


def foreign_fallback(volume: Volume) -> bytes | None:
    found = volume.read(FALLBACK)
    return None if found is None or program.is_underwatch(found) else found


def choose_next(volume: Volume, menu: BootMenu | None, *, takes_fallback: bool) -> str:
    """The loader that the machine would have booted."""
    candidates = vendors_loaders(volume)
    for entry in menu.entries if menu else []:
        if entry.is_active and (started := [path for path in candidates if entry.starts(path)]):
            return started[0]
    if fallback := foreign_fallback(volume) or volume.read(KEPT):
        copies = [path for path in candidates if volume.read(path) == fallback]
        boots = not volume.has(_SHIM_ENTRY_MAKER) and (takes_fallback or not candidates)
        candidates = copies or ([FALLBACK] if boots else candidates)
    if not candidates:
        raise UnderwatchError(
            f"{volume.name} has no loader that Underwatch knows: check that it is the EFI system "
            "partition, or name the loader with --next"
        )
    if len(candidates) > 1:
        raise UnderwatchError(f"{volume.name} has {' and '.join(candidates)}: choose with --next")
    return candidates[0]

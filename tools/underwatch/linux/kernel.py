"""The Linux kernel that a guest runs."""

import struct
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from underwatch.linux.btf import Btf
from underwatch.linux.errors import (
    CorruptKernelError,
    KernelError,
    KernelNotFoundError,
    WrongImageError,
)
from underwatch.linux.live_image import LiveImage
from underwatch.linux.modules import Module, list_modules, read_module_btf
from underwatch.linux.profile import Profile
from underwatch.linux.store import Store
from underwatch.memory import ADDRESS_LIMIT
from underwatch.orders.errors import NotPresentError
from underwatch.paths import AnyPath

if TYPE_CHECKING:
    from underwatch.guest import Guest

Progress = Callable[[str], None]

_MAX_BANNER = 512
_MAX_NOTES = 4096
_MAX_VMCOREINFO = 65536
_NOTE = struct.Struct("<III")
_BUILD_ID = (b"GNU\0", 3)

# ENDBR64, and the NOPs that Linux puts in its place where no pointer leads to the function.
_LANDING_PADS = (b"\xf3\x0f\x1e\xfa", b"\x66\x0f\x1f\x00", b"\x0f\x1f\x40\xd6")
_LANDING_PAD_SIZE = 4


class Kernel:
    """Valid for one boot. `root` and `memory` are the kernel's own tables, which never go away."""

    def __init__(self, guest: "Guest", image: LiveImage, profile: Profile) -> None:
        self.guest = guest
        self.slide = image.slide(profile)
        self.symbols = profile.symbols.slid(self.slide)
        self.types = profile.types
        self.levels = image.anchor.levels
        self.text_physical = image.physical(self.symbols["_text"])
        self.root = image.physical(self.symbols["init_top_pgt"])
        self.memory = guest.virtual(self.root, self.levels)
        page = self.memory.translate(image.anchor.entry) if self.root >= 0 else None
        if not (page and page.present and page.physical == image.anchor.physical):
            raise CorruptKernelError("the kernel's own page tables do not map it")

    @cached_property
    def banner(self) -> bytes:
        """As in /proc/version."""
        return self.memory.read_string(self.symbols["linux_banner"], _MAX_BANNER)

    @property
    def release(self) -> str:
        """As `uname -r` gives it."""
        release = self.banner.removeprefix(b"Linux version ").partition(b" ")[0]
        return release.decode("ascii", "backslashreplace")

    @cached_property
    def build_id(self) -> str:
        """In hex, or empty if the kernel was linked without one."""
        start, end = self.symbols["__start_notes"], self.symbols["__stop_notes"]
        notes, at = self.memory.read(start, max(0, min(end - start, _MAX_NOTES))), 0
        while at + _NOTE.size <= len(notes):
            name_size, size, kind = _NOTE.unpack_from(notes, at)
            name_at = at + _NOTE.size
            data_at = name_at + name_size + -name_size % 4
            if (notes[name_at : name_at + name_size], kind) == _BUILD_ID:
                return notes[data_at : data_at + size].hex()
            at = data_at + size + -size % 4
        return ""

    @cached_property
    def linear(self) -> int:
        """Where the kernel maps all RAM, or 0 if its tables do not bear that out."""
        if (holder := self.symbols.get("page_offset_base")) is None:
            return 0
        base = self.memory.read_u64(holder)
        page = self.memory.translate((base + self.root) % ADDRESS_LIMIT)
        return base if page.present and page.physical == self.root else 0

    def vmcoreinfo(self) -> bytes:
        """The text that the kernel has prepared for crash dumps."""
        address = self.memory.read_u64(self.symbols["vmcoreinfo_data"])
        size = self.memory.read_u64(self.symbols["vmcoreinfo_size"])
        if not size:
            raise KernelNotFoundError("the kernel has no VMCOREINFO yet: let it finish booting")
        if size > _MAX_VMCOREINFO or (address + size) >> 64:
            raise CorruptKernelError(f"VMCOREINFO claims {size:,} bytes at {address:#x}")
        try:
            return self.memory.read(address, size)
        except NotPresentError:
            raise CorruptKernelError(f"VMCOREINFO is not at {address:#x}") from None

    def entry_of(self, function: int) -> int:
        """Past any landing pad, at ftrace's NOP, which the hypervisor passes in one exit."""
        has_pad = self.memory.read(function, _LANDING_PAD_SIZE) in _LANDING_PADS
        return function + _LANDING_PAD_SIZE if has_pad else function

    def types_of(self, module: str) -> Btf:
        """The kernel's types, with those of a loaded module if it has any."""
        split = read_module_btf(self.memory, self.symbols, self.types, module)
        return self.types.extended(split) if split else self.types

    def address_of(self, name: str) -> int | None:
        """Of the kernel's own symbol, or else of a loaded module's."""
        if (address := self.symbols.get(name)) is not None:
            return address
        symbols = (symbol for module in self.modules() for symbol in module.symbols)
        return next((symbol.address for symbol in symbols if symbol.name == name), None)

    def modules(self) -> list[Module]:
        """Those loaded now, newest first, each with its symbols. They are read at each call."""
        return list_modules(self.memory, self.symbols, self.types)


def find_kernel(
    guest: "Guest",
    vmlinuz: AnyPath | None = None,
    progress: Progress | None = None,
    *,
    use_hint: bool = True,
    cache: AnyPath | None = None,
) -> Kernel:
    """Takes the profile from `vmlinuz`, the cache, the guest's `kernel_hint`, or else its memory.

    Any but the last is first verified against the guest. `cache` is a folder.
    """
    progress = progress or (lambda step: None)
    info, image, store = guest.info, LiveImage(guest), Store(cache)
    boot = f"{info.boot}-{image.anchor.entry:x}-{image.anchor.physical:x}"

    def recall() -> Profile | None:
        # All of it was verified earlier in this boot. A little is again, in case of a kexec.
        profile = None if vmlinuz else store.recall(boot)
        return profile if profile and image.matches(profile, profile.sources[:1]) else None

    if profile := recall():
        return Kernel(guest, image, profile)
    progress("identifying the kernel")
    with store.turn(boot):
        if profile := recall():
            return Kernel(guest, image, profile)
        name = None
        if vmlinuz:
            profile = _from_file(image, vmlinuz)
        else:
            known = (
                item for item in store.candidates(image.anchor.entry) if image.matches(item[1])
            )
            name, profile = next(known, (None, None))
        if not profile and use_hint and info.kernel_hint:
            try:
                profile = _from_file(image, info.kernel_hint)
            except KernelError:
                progress(f"{info.kernel_hint} does not match the guest, and is ignored")
        profile = profile or image.download(progress)
        kernel = Kernel(guest, image, profile)
        try:
            store.remember(boot, name or store.add(profile))
        except OSError:
            progress(f"cannot write to {store.folder}, so the profile is not cached")
        return kernel


def _from_file(image: LiveImage, path: AnyPath) -> Profile:
    # Loaded here, since its libraries would slow every command.
    from underwatch.linux.vmlinuz import read_vmlinuz

    profile = read_vmlinuz(path)
    if not image.matches(profile):
        raise WrongImageError(
            f"{path} is not the kernel that the guest runs: give that one's file, or none"
        )
    return profile

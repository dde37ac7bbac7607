"""Takes a dump from start to finish."""

import hashlib
import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from underwatch.checkpoints import Checkpoint
from underwatch.checkpoints.image import still_image
from underwatch.dump.copier import Copier
from underwatch.dump.core import KernelFacts, core_head, origin_of
from underwatch.dump.formats import FORMATS, Layout, lay_out, lime_headers
from underwatch.dump.partial import PartialDump
from underwatch.errors import UnderwatchError
from underwatch.guest import Guest
from underwatch.linux.errors import WrongImageError
from underwatch.orders.errors import LapsedError, LinkError, OrderError
from underwatch.paths import AnyPath

_MAX_LAPSES = 3


@dataclass(frozen=True)
class Dump:
    """A finished dump. Sizes are in bytes; docs/forensics.md describes the fields."""

    path: Path
    format: str
    size: int
    sha256: str
    boot: str
    kernel: str | None
    live: bool
    resumed: bool
    ram: int
    fetched: int
    unverified: int
    link_bytes: int
    warnings: list[str]
    checkpoint: bool = False


def dump(
    guest: Guest,
    path: AnyPath,
    *,
    format: str = "elf",
    live: bool = False,
    checkpoint: bool = False,
    force: bool = False,
    vmlinuz: AnyPath | None = None,
    progress: Callable[[str], None] | None = None,
    on_copied: Callable[[int, int], None] | None = None,
) -> Dump:
    """Copies the guest's RAM to `path`, or goes on with an interrupted copy to it.

    The guest is paused meanwhile, unless `live` or `checkpoint`. `progress` is told of each long
    step, and `on_copied` of the bytes that are done and the bytes in all.
    """
    if format not in FORMATS:
        raise UnderwatchError(f"there is no format {format!r}: choose from {', '.join(FORMATS)}")
    if live and checkpoint:
        raise UnderwatchError("--live and --checkpoint are two ways to let the guest run: drop one")
    check_vmlinuz(vmlinuz)
    progress = progress or (lambda step: None)
    target, info, link_before = Path(os.path.realpath(path)), guest.info, link_bytes(guest)
    layout = lay_out(format, guest.memory_map(), info.cpus)
    with PartialDump(target, layout, info.boot, force) as partial:
        copier = None
        try:
            with still_image(guest) if checkpoint else nullcontext(guest) as source:
                copier = Copier(source.physical, partial.fd, live)
                on_copied = on_copied or (lambda *_: None)
                job = _Job(guest, source, layout, copier, live, vmlinuz, progress, on_copied)
                headers = job.run(info.boot)
        except BaseException:
            if not (partial.resumed or (copier and copier.fetched)):
                partial.discard()
            raise
        spent = link_bytes(guest) - link_before
        partial.finish(headers)
    progress("hashing the file")
    return Dump(
        path=target,
        format=format,
        size=layout.size,
        sha256=file_hash(target),
        boot=info.boot,
        kernel=job.kernel.release if job.kernel else None,
        live=live,
        resumed=partial.resumed,
        ram=layout.ram,
        fetched=copier.fetched,
        unverified=job.unverified,
        link_bytes=spent,
        warnings=job.warnings,
        checkpoint=checkpoint,
    )


@dataclass
class _Job:
    guest: Guest
    source: Guest | Checkpoint
    layout: Layout
    copier: Copier
    live: bool
    vmlinuz: AnyPath | None
    progress: Callable[[str], None]
    on_copied: Callable[[int, int], None]

    def run(self, boot: str) -> dict[int, bytes]:
        """Fills the file, and returns its headers by their offsets."""
        lapses, pauses = 0, self.source is self.guest and not self.live
        while True:
            try:
                with self.guest.paused() if pauses else nullcontext():
                    headers = self._attempt()
            except LapsedError:
                self._check_boot(boot)
                if (lapses := lapses + 1) > _MAX_LAPSES:
                    raise
                self.progress("the link was down and the guest ran, so comparing again")
            else:
                self._check_boot(boot)
                return headers

    def _attempt(self) -> dict[int, bytes]:
        self.kernel: KernelFacts | None = None
        self.warnings: list[str] = []
        headers = lime_headers(self.layout) if self.layout.format == "lime" else {}
        if self.layout.format == "elf":
            headers = {0: self._core_head()}
        self.unverified = self.copier.copy_all(self.layout, self.on_copied)
        if self.unverified:
            writer = "the guest" if self.live else "a device or another client"
            self.warnings.append(
                f"{writer} kept changing {self.unverified:,} bytes, so they match no hash"
            )
        return headers

    def _core_head(self) -> bytes:
        info = self.guest.info
        origin = origin_of(info) | {"live": self.live}
        registers = [self._registers(cpu) for cpu in range(info.cpus)]
        try:
            self.kernel = KernelFacts.of(self.guest.kernel(self.vmlinuz, self.progress))
        except (LinkError, WrongImageError):
            raise
        except UnderwatchError as error:
            self.warnings.append(f"the core has no VMCOREINFO or kernel addresses: {error}")
        return core_head(self.layout, registers, self.kernel, origin)

    def _registers(self, cpu: int) -> dict[str, int]:
        try:
            return self.source.registers(cpu)
        except OrderError as error:
            if error.outcome != "not_started":
                raise
            return {}

    def _check_boot(self, boot: str) -> None:
        if self.guest.info.boot != boot:
            raise UnderwatchError(
                "the machine restarted during the dump: pass --force to start over"
            )


def check_vmlinuz(path: AnyPath | None) -> None:
    if path is not None and not (Path(path).is_file() and os.access(path, os.R_OK)):
        raise UnderwatchError(f"{path} is no readable file: check the path")


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def link_bytes(guest: Guest) -> int:
    counters = guest.order("status")
    return int(counters["bytes_sent"] + counters["bytes_received"])

"""Takes a dump of one process from start to finish."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from underwatch.dump.acquire import check_vmlinuz, file_hash, link_bytes
from underwatch.dump.copier import Copier
from underwatch.dump.core import origin_of
from underwatch.dump.partial import PartialDump, check_target
from underwatch.dump.process_core import ProcessFacts, plan_core
from underwatch.dump.user_pages import UserPages
from underwatch.errors import UnderwatchError
from underwatch.guest import Guest
from underwatch.linux.errors import WrongImageError
from underwatch.linux.kernel import Kernel, Progress
from underwatch.linux.targets import Process, Targets
from underwatch.linux.user_state import auxiliary_vector, user_registers
from underwatch.orders.errors import LinkError
from underwatch.paths import AnyPath
from underwatch.spaces import check_choice

_NO_REGISTERS = "the core has no registers"


@dataclass(frozen=True)
class ProcessDump:
    """A finished core. Sizes are in bytes; docs/forensics.md describes the fields."""

    path: Path
    size: int
    sha256: str
    boot: str
    space: int | None
    pid: int | None
    name: str | None
    ram: int
    unverified: int
    link_bytes: int
    warnings: list[str]


def dump_process(
    guest: Guest,
    path: AnyPath,
    *,
    space: int | None = None,
    pid: int | None = None,
    force: bool = False,
    vmlinuz: AnyPath | None = None,
    progress: Progress | None = None,
    on_copied: Callable[[int, int], None] | None = None,
) -> ProcessDump:
    """Copies a process's present user pages to an ELF core. The guest is paused meanwhile."""
    check_choice(space, pid)
    check_vmlinuz(vmlinuz)
    check_target(target := Path(os.path.realpath(path)), force)
    boot, link_before = guest.info.boot, link_bytes(guest)
    subject = _Subject(guest, space, pid, vmlinuz, progress)
    with ExitStack() as stack:
        with guest.paused():
            memory = guest.virtual(*subject.locate())
            pages = UserPages(guest.physical, guest.memory_map(), memory.root, memory.levels)
            if not pages.areas:
                raise UnderwatchError("the process has no page in memory: dump the whole guest")
            origin = origin_of(guest.info) | {"space": subject.space, "root": hex(memory.root)}
            layout, head = plan_core(pages.areas, subject.facts, origin)
            # No part is kept, since the next attempt would find other pages mapped.
            partial = stack.enter_context(PartialDump(target, layout, boot, force, keep=False))
            copier = Copier(memory, partial.fd, live=False)
            unverified = copier.copy_all(layout, on_copied or (lambda *_: None))
        partial.finish({0: head})
    warnings = [*subject.warnings, *sorted(pages.omissions)]
    if unverified:
        warnings.append(f"a device kept changing {unverified:,} bytes, so they match no hash")
    return ProcessDump(
        path=target,
        size=layout.size,
        sha256=file_hash(target),
        boot=boot,
        space=subject.space,
        pid=subject.facts.pid,
        name=subject.facts.name,
        ram=layout.ram,
        unverified=unverified,
        link_bytes=link_bytes(guest) - link_before,
        warnings=warnings,
    )


class _Subject:
    """A pid needs the guest's kernel. For a space, all that the kernel adds is optional."""

    def __init__(
        self,
        guest: Guest,
        space: int | None,
        pid: int | None,
        vmlinuz: AnyPath | None,
        progress: Progress | None,
    ) -> None:
        self.space, self.facts = space, ProcessFacts()
        self.warnings: list[str] = []
        self._guest, self._pid = guest, pid
        self._kernel: Kernel | None = None
        # From the guest's memory the profile takes minutes, in which the process may exit.
        at_hand = vmlinuz or guest.info.kernel_hint or "names" in guest.order("status")["on"]
        if pid is None and not at_hand:
            self.warnings.append(f"{_NO_REGISTERS}: pass --kernel, or enable `names`")
            return
        try:
            self._kernel = guest.kernel(vmlinuz, progress)
        except UnderwatchError as error:
            self._do_without(error, is_needed=pid is not None)

    def locate(self) -> tuple[int, int]:
        """Its root, and the levels of paging. The guest must be paused."""
        if self._kernel and self._pid is not None:
            found = Targets(self._kernel).find(None, self._pid)
            self.space = found.space
            self._describe(self._kernel, found.processes[0])
            return found.root, self._kernel.levels
        memory = self._guest.memory(space=self.space)
        if self._kernel:
            try:
                found = Targets(self._kernel).find(self.space, None)
            except UnderwatchError as error:
                self._do_without(error)
            else:
                self._describe(self._kernel, found.processes[0])
        return memory.root, memory.levels

    def _describe(self, kernel: Kernel, process: Process) -> None:
        self.facts = ProcessFacts(process.pid, process.name)
        try:
            self.facts.auxiliary_vector = auxiliary_vector(kernel, process)
            self.facts.registers = user_registers(kernel, process)
            if not self.facts.registers:
                self.warnings.append(f"{_NO_REGISTERS}: the process's first thread has exited")
        except UnderwatchError as error:
            self._do_without(error)

    def _do_without(self, error: UnderwatchError, is_needed: bool = False) -> None:
        if is_needed or isinstance(error, LinkError | WrongImageError):
            raise error
        self.warnings.append(f"{_NO_REGISTERS}: {error}")

"""From the kernel's view of a process's memory to its page tables, and back."""

from functools import cached_property
from typing import Any, NamedTuple

from underwatch.linux.errors import NoProcessError
from underwatch.linux.kernel import Kernel
from underwatch.linux.task_program import TaskProgram
from underwatch.linux.tasks import Mm
from underwatch.memory import Memory
from underwatch.orders.errors import NotPresentError
from underwatch.orders.table import Fields
from underwatch.programs import fetch
from underwatch.units import PAGE_SIZE

# Where they are unless KASLR moves them: Documentation/arch/x86/x86_64/mm.rst in Linux.
_BASES = {"page_offset_base": 0xFFFF_8880_0000_0000, "vmemmap_base": 0xFFFF_EA00_0000_0000}
_PHYSICAL_LIMIT = 1 << 52


class Claim(NamedTuple):
    """What the kernel has noted of a root's use. A field is None if that is not known."""

    users: int | None
    owner: int | None  # The address of a task.


class AddressSpaces:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self.direct_map = self._base("page_offset_base")
        program = TaskProgram(kernel.types)
        program.put_field(program.argument, "mm_struct", "context.ctx_id")
        program.put_field(program.argument, "mm_struct", "mm_users")
        self._identify = program.assemble()

    def root(self, mm: Mm | None) -> int | None:
        root = (mm.pgd or 0) - self.direct_map if mm else -1
        return root if 0 <= root < _PHYSICAL_LIMIT and not root % PAGE_SIZE else None

    def memory(self, mm: Mm, pid: int | None) -> Memory:
        """Linux gives a freed root to the very next fork, so each order checks whose it is."""
        kernel, guest = self._kernel, self._kernel.guest
        if (root := self.root(mm)) is None:
            raise NoProcessError(f"process {pid} has no valid page tables: choose its space")

        def check() -> None:
            mm_id, users = fetch(guest, kernel.memory, self._identify, mm.address)
            if mm_id != mm.id or not users:
                raise NoProcessError(f"process {pid} has exited or run an exec: look it up again")

        def order(name: str, **fields: Any) -> Fields:
            if name == "write":
                with guest.paused():
                    check()
                    return guest.order(name, **fields)
            try:
                answer = guest.order(name, **fields)
            except NotPresentError:
                check()
                raise
            check()
            return answer

        return Memory(order, lambda: guest.info.baud, root, kernel.levels)

    def claim(self, root: int) -> Claim:
        """Goes by the root's `struct page`, and so needs no list of tasks."""
        kernel = self._kernel
        values = fetch(kernel.guest, kernel.memory, self.claim_program, root // PAGE_SIZE)
        return Claim(*(value if isinstance(value, int) else None for value in values))

    @cached_property
    def claim_program(self) -> bytes:
        """Takes the number of a root's frame, and puts the fields of its `Claim`."""
        types = self._kernel.types
        program = TaskProgram(types)
        page, part = program.set(self._base("vmemmap_base")), program.argument
        for digit in reversed(f"{types.size('page'):b}"):  # An older hypervisor cannot multiply.
            if digit == "1":
                program.sum(page, part)
            program.sum(part, part)
        holder = next((name for name in ("ptdesc", "page") if types.has(name, "pt_mm")), None)
        mm = program.keep(page, holder, "pt_mm") if holder else None
        for field in ("mm_users", "owner"):
            if mm is not None and types.has("mm_struct", field):
                program.put_field(mm, "mm_struct", field)
            else:
                program.put_number(program.load(program.zero, 0))  # Which is missing.
        return program.assemble()

    def _base(self, name: str) -> int:
        address = self._kernel.symbols.get(name)
        return _BASES[name] if address is None else self._kernel.memory.read_u64(address)

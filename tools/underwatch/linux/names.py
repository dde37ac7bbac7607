"""Tells the `names` service where Linux finishes an exec, and what to fetch there."""

from typing import TYPE_CHECKING, Any

from underwatch.linux.btf import Btf
from underwatch.linux.errors import CorruptKernelError
from underwatch.linux.kernel import Kernel, Progress, find_kernel
from underwatch.linux.symbols import Symbols
from underwatch.linux.task_program import DELETED, TaskProgram
from underwatch.orders.services import DEFAULT_MAX_ARGUMENTS, check_max_arguments

if TYPE_CHECKING:
    from underwatch.guest import Guest

# It runs once in each exec that succeeds, when the arguments and the credentials are in place.
_FUNCTION = "finalize_exec"
_MAX_READ_ONLY_DATA = 64 << 20


def arm_names(
    guest: "Guest",
    max_arguments: int = DEFAULT_MAX_ARGUMENTS,
    progress: Progress | None = None,
    **options: Any,
) -> None:
    """`max_arguments` counts bytes, with the zero after each. `options` go to `find_kernel`."""
    check_max_arguments(max_arguments)
    kernel = find_kernel(guest, progress=progress, **options)
    program = exec_program(kernel.symbols, kernel.types, max_arguments, find_deleted(kernel))

    address = kernel.symbols[_FUNCTION]
    if not kernel.memory.translate(address).present:
        raise CorruptKernelError(f"{_FUNCTION} is not mapped")
    address = kernel.entry_of(address)
    physical = kernel.memory.translate(address).physical
    guest.enable("names")
    guest.order(
        "arm_names", address=address, physical=physical, program=program, linear=kernel.linear
    )


def exec_program(symbols: Symbols, types: Btf, max_arguments: int, deleted_at: int | None) -> bytes:
    if (current := symbols.get("current_task")) is None:
        current = symbols["pcpu_hot"] + types.offset("pcpu_hot", "current_task")
    program = TaskProgram(types)
    task = program.load(program.get_register("gs_base"), current)
    program.put_identity(task)
    mm = program.keep(task, "task_struct", "mm")
    program.put_path(program.keep(mm, "mm_struct", "exe_file"), deleted_at)
    start = program.keep(mm, "mm_struct", "arg_start")
    size = program.difference(program.field(mm, "mm_struct", "arg_end"), start)
    program.put_bytes(start, size, max_arguments)
    program.put_number(task)
    return program.assemble()


def find_deleted(kernel: Kernel) -> int | None:
    """A program has no strings of its own, so it borrows the kernel's."""
    start, end = kernel.symbols["__start_rodata"], kernel.symbols["__end_rodata"]
    size = max(0, min(end - start, _MAX_READ_ONLY_DATA))
    return next(kernel.memory.search(DELETED, start, size, limit=1), None)

"""Tells the `hidden` service how to read Linux's list of tasks. See docs/orders.md."""

from typing import TYPE_CHECKING

from underwatch.linux.address_spaces import AddressSpaces
from underwatch.linux.btf import Btf
from underwatch.linux.kernel import find_kernel
from underwatch.linux.names import find_deleted
from underwatch.linux.task_program import TaskProgram
from underwatch.programs import Label

if TYPE_CHECKING:
    from underwatch.guest import Guest


def arm_views(guest: "Guest") -> None:
    kernel = find_kernel(guest)
    types, spaces = kernel.types, AddressSpaces(kernel)
    guest.order(
        "arm_views",
        root=kernel.root,
        levels=kernel.levels,
        head=kernel.symbols["init_task"] + types.offset("task_struct", "tasks"),
        walk=_walk_program(types, spaces.direct_map),
        claim=spaces.claim_program,
        describe=_describe_program(types, find_deleted(kernel)),
    )


def _walk_program(types: Btf, direct_map: int) -> bytes:
    program = TaskProgram(types)
    node, has_mm, end = program.argument, Label(), Label()
    task = program.add(node, -types.offset("task_struct", "tasks"))
    program.field(node, "list_head", "next", node)
    mm = program.keep(task, "task_struct", "mm")
    program.skip_unless_equal(mm, program.zero, has_mm)

    # A leader that exits before its threads stays as a zombie, but the process runs on.
    program.skip_if_equal(program.field(task, "task_struct", "exit_state"), program.zero, end)
    signal = program.field(task, "task_struct", "signal")
    last = program.field(signal, "signal_struct", "thread_head.prev")
    program.add(last, -types.offset("task_struct", "thread_node"), to=task)
    program.field(task, "task_struct", "mm", mm)

    program.place(has_mm)
    pgd = program.field(mm, "mm_struct", "pgd")
    program.put_number(program.add(pgd, -direct_map, to=program.scratch))
    program.put_field(task, "task_struct", "tgid")
    program.put_number(task)
    program.place(end)
    return program.assemble()


def _describe_program(types: Btf, deleted_at: int | None) -> bytes:
    program = TaskProgram(types)
    program.put_identity(program.argument)
    mm = program.keep(program.argument, "task_struct", "mm")
    program.put_path(program.keep(mm, "mm_struct", "exe_file"), deleted_at)
    return program.assemble()

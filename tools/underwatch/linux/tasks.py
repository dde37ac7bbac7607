"""The kernel's list of processes, walked by a program in the hypervisor."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from underwatch.linux.errors import CorruptKernelError, KernelNotFoundError
from underwatch.linux.kernel import Kernel
from underwatch.linux.task_program import DELETED, TaskProgram
from underwatch.orders.errors import NotPresentError
from underwatch.programs import Label, Truncated, Value, fetch, walk

MAX_TASKS = 1 << 17

_ATTEMPTS_WHILE_RUNNING = 3
_MAX_KTHREAD_NAME = 63  # As in /proc.
_ADDRESS_MASK = (1 << 64) - 1

# include/linux/sched.h. BTF has no macros, but these have been the same since before it.
_PF_KTHREAD = 0x0020_0000
_STATE_LETTERS = "RSDTtXZP"
_REPORTED_STATES = 0x7F
_IDLE = 0x402
_AS_IF_UNINTERRUPTIBLE = 0x9000  # waiting for a real-time lock, or frozen


@dataclass(frozen=True)
class Mm:
    """A task's memory. A field is None if a pointer on the way to it leads nowhere."""

    address: int
    id: int | None  # Never reused within a boot.
    pgd: int | None
    arg_start: int | None
    arg_end: int | None
    exe: bytes | None


@dataclass(frozen=True)
class Task:
    node: int  # The address of its link in the list.
    previous: int | None
    pid: int | None
    ppid: int | None
    uid: int | None
    name: bytes | None
    state: str
    is_kernel_thread: bool
    threads: int | None
    signal: int | None
    mm: Mm | None


class _TornError(Exception):
    """The list changed under the walk, or else it is damaged."""


class TaskList:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._link = kernel.types.offset("task_struct", "tasks")
        self._budget = 0  # One for the processes and all their threads together.
        self._programs = {link: self._assemble(link) for link in ("tasks", "thread_node")}

    def processes(self) -> list[Task]:
        """One task for each process. The guest is paused only if the list keeps changing."""
        for _ in range(_ATTEMPTS_WHILE_RUNNING):
            with suppress(_TornError):
                return self._processes(running=True)
        try:
            with self._kernel.guest.paused():
                return self._processes(running=False)
        except _TornError as error:
            raise CorruptKernelError(f"the list of tasks {error}") from None

    def describe(self, address: int) -> Task:
        """The task at an address, whether or not the list has it."""
        kernel, node = self._kernel, address + self._link & _ADDRESS_MASK
        return _task(fetch(kernel.guest, kernel.memory, self._programs["tasks"], node))

    def threads(self, leader: Task) -> list[Task]:
        """Those of one process, in a paused guest."""
        self._budget = MAX_TASKS
        try:
            return list(self._threads(leader, running=False)) or [leader]
        except _TornError as error:
            raise CorruptKernelError(f"the list of threads {error}") from None

    def _processes(self, running: bool) -> list[Task]:
        head = self._kernel.symbols["init_task"] + self._link
        self._budget = MAX_TASKS
        tasks = list(self._walk("tasks", head, running))
        if not tasks:
            if not self._kernel.memory.read_u64(self._kernel.symbols["total_forks"]):
                raise KernelNotFoundError("the kernel has no process yet: let it finish booting")
            raise _TornError("is empty")
        return [self._living_thread(task, running) for task in tasks]

    def _living_thread(self, leader: Task, running: bool) -> Task:
        """A leader that exits before its threads stays as a zombie, but the process runs on."""
        if leader.mm or not leader.signal or (leader.threads or 0) < 2:
            return leader
        for thread in self._threads(leader, running):
            if thread.mm:
                return replace(leader, mm=thread.mm, state=thread.state)
        return leader

    def _threads(self, leader: Task, running: bool) -> Iterator[Task]:
        head = (leader.signal or 0) + self._kernel.types.offset("signal_struct", "thread_head")
        return self._walk("thread_node", head & _ADDRESS_MASK, running)

    def _walk(self, link: str, head: int, running: bool) -> Iterator[Task]:
        kernel, seen, previous = self._kernel, set[int](), head
        try:
            if head > _ADDRESS_MASK - 8 or (first := kernel.memory.read_u64(head)) == head:
                return
            for values in walk(kernel.guest, kernel.memory, self._programs[link], first, head):
                task = _task(values)
                if task.node in seen:
                    raise _TornError(f"loops at {task.node:#x}")
                # A pause may fall between the writes of the two pointers.
                if running and task.previous != previous:
                    raise _TornError
                self._budget -= 1
                if self._budget < 0:
                    raise CorruptKernelError(f"the list of tasks is over {MAX_TASKS:,} long")
                seen.add(previous := task.node)
                if task.pid is not None:
                    yield task
        except NotPresentError:
            raise _TornError(f"has a wild pointer, to {previous:#x}") from None

    def _assemble(self, link: str) -> bytes:
        types = self._kernel.types
        program = TaskProgram(types)
        node, put, has_mm, end = program.argument, program.put_field, Label(), Label()
        task = program.add(node, -types.offset("task_struct", link))
        program.put_number(node)
        put(node, "list_head", "prev")
        program.field(node, "list_head", "next", node)
        program.put_identity(task)
        put(task, "task_struct", "__state" if types.has("task_struct", "__state") else "state")
        put(task, "task_struct", "exit_state")
        put(task, "task_struct", "flags")
        put(task, "task_struct", "signal")
        put(program.scratch, "signal_struct", "nr_threads")
        mm = program.keep(task, "task_struct", "mm")
        program.put_number(mm)

        program.skip_unless_equal(mm, program.zero, has_mm)
        if types.has("kthread", "full_name") and types.has("task_struct", "worker_private"):
            kthread = program.field(task, "task_struct", "worker_private")
            program.put_string(program.field(kthread, "kthread", "full_name"), _MAX_KTHREAD_NAME)
        program.skip(end)

        program.place(has_mm)
        for path in ("context.ctx_id", "pgd", "arg_start", "arg_end"):
            put(mm, "mm_struct", path)
        file = program.keep(mm, "mm_struct", "exe_file")
        program.put_number(program.load_link(program.field(file, "file", "f_path.dentry")))
        program.put_path(file)
        program.place(end)
        return program.assemble()


def _task(values: list[Value]) -> Task:
    """From the values of one round, in the order of `TaskList._assemble`."""
    numbers = [value if isinstance(value, int) else None for value in values]
    texts = [value if isinstance(value, bytes) else None for value in values]
    node, previous, pid, ppid, uid, _, state, exit_state, flags, signal, threads, mm_at, *more = (
        numbers
    )
    name, last_text = texts[5], texts[-1]
    is_kernel_thread, mm = bool((flags or 0) & _PF_KTHREAD), None
    if mm_at:
        mm_id, pgd, arg_start, arg_end, link, _ = more
        exe = last_text if link is not None else None
        if exe and link == 0:
            exe = (Truncated if isinstance(exe, Truncated) else bytes)(exe + DELETED)
        mm = Mm(mm_at, mm_id, pgd, arg_start, arg_end, exe)
    elif is_kernel_thread:
        name = last_text or name
    letter = _state_letter(state or 0, exit_state or 0)
    return Task(
        node or 0, previous, pid, ppid, uid, name, letter, is_kernel_thread, threads, signal, mm
    )


def _state_letter(state: int, exit_state: int) -> str:
    """As the kernel's `task_state_to_char`."""
    if state & _IDLE == _IDLE:
        return "I"
    if state & _AS_IF_UNINTERRUPTIBLE:
        return "D"
    return _STATE_LETTERS[((state | exit_state) & _REPORTED_STATES).bit_length()]

"""Finds the process that an alert names, whether or not the kernel's list has it."""

from contextlib import suppress
from typing import NamedTuple

from underwatch.linux.address_spaces import AddressSpaces
from underwatch.linux.errors import CorruptKernelError, NoProcessError
from underwatch.linux.kernel import Kernel
from underwatch.linux.processes import Space, live_spaces
from underwatch.linux.task_program import TaskProgram
from underwatch.linux.tasks import Task, TaskList
from underwatch.log.event import escaped_text
from underwatch.memory import ADDRESS_LIMIT
from underwatch.programs import Value, fetch
from underwatch.spaces import no_such_space


class Process(NamedTuple):
    address: int  # Of its first thread's task.
    identity: list[Value]  # Tells it from a later task at that address.
    pid: int
    name: str
    mm: int
    hidden: bool


class Target(NamedTuple):
    processes: list[Process]
    """Several if a space was named and they share it, as after `vfork`."""
    root: int
    space: int | None
    """None if it has not run since `processes` came on."""
    is_shared: bool
    """Whether a process that was not named uses the space too."""


class Targets:
    """Ask it while the guest is paused: Linux gives a freed root to the very next fork."""

    def __init__(self, kernel: Kernel) -> None:
        kernel.guest.enable("processes", "probes")
        self._kernel, self._list, self._memories = kernel, TaskList(kernel), AddressSpaces(kernel)
        self._link = kernel.types.offset("task_struct", "tasks")
        program = TaskProgram(kernel.types)
        for field in ("group_leader", "tgid", "start_time", "sighand"):
            program.put_field(program.argument, "task_struct", field)
        self._identify = program.assemble()

    def find(self, space: int | None, pid: int | None) -> Target:
        spaces, listed = live_spaces(self._kernel.guest), []
        with suppress(CorruptKernelError):  # A wrecked list must not shield a process.
            listed = self._list.processes()
        if pid is None:
            return self._by_space(space, spaces, listed)
        return self._by_pid(pid, spaces, listed)

    def exists(self, process: Process) -> bool:
        """False once it has been reaped: that takes its `sighand`, before the task is freed."""
        *identity, sighand = self._fields(process.address)
        return identity == process.identity and bool(sighand)

    def states(self, process: Process) -> set[str]:
        """Those of its living threads."""
        if not self.exists(process):
            return set()
        threads = self._list.threads(self._list.describe(process.address))
        return {thread.state for thread in threads} - {"Z", "X"}

    def _by_space(self, number: int | None, spaces: list[Space], listed: list[Task]) -> Target:
        if not (space := next((space for space in spaces if space.id == number), None)):
            raise no_such_space(number)
        if not (users := self._users(space, listed)):
            raise NoProcessError(f"no task claims space {number}: it can only be dumped")
        return Target(users, space.root, space.id, is_shared=False)

    def _by_pid(self, pid: int, spaces: list[Space], listed: list[Task]) -> Target:
        if task := next((task for task in listed if task.pid == pid), None):
            return self._of_listed(task, spaces, listed)
        roots = {self._root(task) for task in listed}
        for space in (space for space in spaces if not roots & {space.root, space.twin}):
            with suppress(CorruptKernelError):
                if [user.pid for user in self._users(space, listed)] == [pid]:
                    return self._by_space(space.id, spaces, listed)
        raise NoProcessError(f"there is no process {pid}: `underwatch ps --names` lists them")

    def _of_listed(self, task: Task, spaces: list[Space], listed: list[Task]) -> Target:
        if task.is_kernel_thread or task.mm is None:
            kind = "a kernel thread" if task.is_kernel_thread else "a zombie"
            raise NoProcessError(f"process {task.pid} is {kind}: choose one that runs a program")
        if (root := self._root(task)) is None:
            raise NoProcessError(f"process {task.pid} has no valid page tables: choose its space")
        process = self._process(task, listed)
        if not (space := next((s for s in spaces if root in (s.root, s.twin)), None)):
            return Target([process], root, None, is_shared=False)
        return Target([process], root, space.id, is_shared=self._users(space, listed) != [process])

    def _users(self, space: Space, listed: list[Task]) -> list[Process]:
        roots = [root for root in (space.root, space.twin) if root]
        owners = (self._memories.claim(root).owner for root in roots)
        tasks = [*listed, *(self._list.describe(owner) for owner in owners if owner)]
        users = (self._process(task, listed) for task in tasks if self._root(task) in roots)
        return list({user.address: user for user in users}.values())

    def _root(self, task: Task) -> int | None:
        """A kernel thread only borrows the memory that it has."""
        return None if task.is_kernel_thread else self._memories.root(task.mm)

    def _process(self, task: Task, listed: list[Task]) -> Process:
        leader = self._fields((task.node - self._link) % ADDRESS_LIMIT)[0]
        if not (isinstance(leader, int) and task.pid and task.mm):
            raise CorruptKernelError(f"the task at {task.node:#x} belongs to no process")
        identity = self._fields(leader)[:-1]
        if identity[:2] != [leader, task.pid]:
            raise CorruptKernelError(f"process {task.pid} has a false first thread")
        hidden = all(other.node != leader + self._link for other in listed)
        name = escaped_text(task.name or b"")
        return Process(leader, identity, task.pid, name, task.mm.address, hidden)

    def _fields(self, task: int) -> list[Value]:
        return fetch(self._kernel.guest, self._kernel.memory, self._identify, task)

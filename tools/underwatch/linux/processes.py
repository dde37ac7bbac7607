"""Live processes: the hypervisor's address spaces, joined with the kernel's tasks."""

import time
from typing import TYPE_CHECKING, Any, NamedTuple

from underwatch.linux.address_spaces import AddressSpaces
from underwatch.linux.errors import NoProcessError
from underwatch.linux.kernel import Kernel, Progress, find_kernel
from underwatch.linux.tasks import Mm, Task, TaskList
from underwatch.log.event import escaped_text
from underwatch.memory import ADDRESS_LIMIT, Memory
from underwatch.orders.errors import NotPresentError
from underwatch.paths import AnyPath
from underwatch.programs import Truncated

if TYPE_CHECKING:
    from underwatch.guest import Guest

Row = dict[str, Any]

_MAX_ARGUMENTS = 4096
_FIRST_LOOKS = 25
_LOOK_INTERVAL = 0.2
_TASK_FIELDS = ("pid", "ppid", "uid", "name", "exe", "argv", "state", "threads")


class Space(NamedTuple):
    """As the `spaces` order gives it."""

    id: int
    root: int
    twin: int
    microseconds: int
    switches: int


def list_processes(
    guest: "Guest",
    *,
    names: bool | None = None,
    vmlinuz: AnyPath | None = None,
    progress: Progress | None = None,
) -> list[Row]:
    """The rows of `ps`. They have names if that service is on; `names` turns it on, or omits them.

    docs/kernel.md describes the fields.
    """
    services = guest.order("status")["on"]
    if names is None:
        names = "names" in services or vmlinuz is not None
    if not names:
        spaces = live_spaces(guest) if "processes" in services else _first_spaces(guest, progress)
        if not spaces:
            raise NoProcessError(
                "no process has run since the `processes` service began: try again when one has"
            )
        return [_space_row(space) | {"source": "hypervisor"} for space in spaces]
    kernel = find_kernel(guest, vmlinuz, progress)
    if "names" not in services:
        guest.enable("names")
    return _Join(kernel).rows()


def memory_of(guest: "Guest", pid: int) -> Memory:
    """A process's memory. Once that is gone, using it raises NoProcessError."""
    kernel = find_kernel(guest)
    guest.enable("probes")
    task = next((task for task in TaskList(kernel).processes() if task.pid == pid), None)
    if task is None:
        raise NoProcessError(f"there is no process {pid}: `underwatch ps --names` lists them")
    if task.mm is None or task.is_kernel_thread:
        kind = "a kernel thread" if task.is_kernel_thread else "a zombie"
        raise NoProcessError(f"process {pid} is {kind} and has no memory: choose another")
    return AddressSpaces(kernel).memory(task.mm, pid)


def live_spaces(guest: "Guest") -> list[Space]:
    spaces: dict[int, Space] = {}
    cursor, width = 0, len(Space._fields)
    while True:
        answer = guest.order("spaces", cursor=cursor)
        for at in range(0, len(answer["spaces"]), width):
            space = Space(*answer["spaces"][at : at + width])
            spaces[space.id] = space
        if not (cursor := answer["next"]):
            return sorted(spaces.values())


def _first_spaces(guest: "Guest", progress: Progress | None) -> list[Space]:
    if progress:
        progress("turning `processes` on, which learns of each process when it next runs")
    guest.enable("processes")
    for _ in range(_FIRST_LOOKS):
        time.sleep(_LOOK_INTERVAL)
        if spaces := live_spaces(guest):
            break
    return spaces


def _space_row(space: Space | None, earlier: float = 0.0) -> Row:
    if space is None:
        return dict.fromkeys(("space", "root", "cpu_time", "switches"))
    return {
        "space": space.id,
        "root": hex(space.root),
        "cpu_time": round(space.microseconds / 1e6 + earlier, 6),
        "switches": space.switches,
    }


class _Join:
    """One look at a guest that may be running, and so may reuse a root at any time."""

    def __init__(self, kernel: Kernel) -> None:
        self._guest = guest = kernel.guest
        self._list, self._memories = TaskList(kernel), AddressSpaces(kernel)
        self._before = {space.id for space in live_spaces(guest)}
        self._tasks = self._list.processes()
        self._spaces = live_spaces(guest)
        self._by_root = {root: s for s in self._spaces for root in (s.root, s.twin) if root}
        self._earlier = guest.earlier_cpu_times()
        self._hidden = {finding.get("space") for finding in guest.findings()}
        self._counted: set[int] = set()
        self._has_compartments = "compartments" in guest.order("status")["on"]
        self._link = kernel.types.offset("task_struct", "tasks")

    def rows(self) -> list[Row]:
        rows = [self._row(task) for task in self._tasks]
        rows.sort(key=lambda row: row["pid"])
        owned = {self._space_of(task) for task in self._tasks}
        # A space that lived from before the walk until after it should have a task in the list.
        strays = [s for s in self._spaces if s not in owned and s.id in self._before]
        return rows + [row for space in strays if (row := self._stray_row(space))]

    def _space_of(self, task: Task) -> Space | None:
        return self._by_root.get(self._memories.root(task.mm) or 0)

    def _row(self, task: Task, hidden: bool = False) -> Row:
        # A kernel thread only borrows the memory that it has.
        mm = None if task.is_kernel_thread else task.mm
        space = self._space_of(task) if mm else None
        argv: list[str] | None = []
        truncated = False
        try:
            if mm:
                argv, truncated = self._arguments(mm, task.pid)
        except NotPresentError:
            argv = None
        except NoProcessError:
            argv = space = None
        exe = mm.exe if mm else None
        hidden = hidden or (space is not None and space.id in self._hidden)
        return {
            **self._times(space),
            "pid": task.pid,
            "ppid": task.ppid,
            "uid": task.uid,
            "name": None if task.name is None else escaped_text(task.name),
            "exe": escaped_text(exe) if exe else None,
            "argv": argv,
            "state": task.state,
            "threads": task.threads,
            **_flags(task.is_kernel_thread, hidden, truncated, isinstance(exe, Truncated)),
            **(self._compartment(task) if mm and self._has_compartments else {}),
        }

    def _compartment(self, task: Task) -> Row:
        thing = (task.node - self._link) % ADDRESS_LIMIT
        name = self._guest.order("compartment_of", thing=thing)["name"]
        return {"compartment": name} if name else {}

    def _times(self, space: Space | None) -> Row:
        if space is None:
            return _space_row(None)
        row = _space_row(space, self._earlier.get(space.id, 0.0))
        if space.id in self._counted:  # A vfork child, whose parent is older.
            row |= {"cpu_time": 0.0, "switches": 0}
        self._counted.add(space.id)
        return row

    def _arguments(self, mm: Mm, pid: int | None) -> tuple[list[str], bool]:
        memory, start, end = self._memories.memory(mm, pid), mm.arg_start, mm.arg_end
        if start is None or end is None or start > ADDRESS_LIMIT - _MAX_ARGUMENTS:
            raise NotPresentError
        size = max(end - start, 0) if end else 0
        data = memory.read(start, min(size, _MAX_ARGUMENTS))
        if 0 < size <= _MAX_ARGUMENTS and data[-1]:
            # As in /proc: a title that has overwritten the last zero runs on into the environment.
            data = memory.read_string(start, _MAX_ARGUMENTS)
        arguments = data.removesuffix(b"\0").split(b"\0") if data else []
        return [escaped_text(argument) for argument in arguments], size > _MAX_ARGUMENTS

    def _stray_row(self, space: Space) -> Row | None:
        """An exit or an exec leaves its space behind for a while, which is no sign of hiding."""
        users, owner = self._memories.claim(space.root)
        task = self._list.describe(owner) if owner else None
        if users == 0 or space.id not in {other.id for other in live_spaces(self._guest)}:
            return None
        if task and any(task.node == listed.node for listed in self._tasks):
            return None
        if task and self._space_of(task) == space:
            return self._row(task, hidden=True)
        return self._times(space) | dict.fromkeys(_TASK_FIELDS) | _flags()


def _flags(
    kernel_thread: bool = False,
    hidden: bool = False,
    truncated: bool = False,
    exe_truncated: bool = False,
) -> Row:
    return {
        "kernel_thread": kernel_thread,
        "hidden": hidden,
        "truncated": truncated,
        "exe_truncated": exe_truncated,
        "source": "guest kernel",
    }

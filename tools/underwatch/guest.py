"""What can be asked of a live guest, however it is reached."""

import itertools
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from underwatch.errors import MachineTimeoutError, UnderwatchError
from underwatch.log.event import Event
from underwatch.memory import FRAME, Memory, ram_ranges
from underwatch.orders.errors import LinkError, OrderError, refusal
from underwatch.orders.table import Fields, enumeration
from underwatch.paths import AnyPath
from underwatch.spaces import Space

if TYPE_CHECKING:
    from underwatch.checkpoints import Checkpoint, Diff, Outcome, State
    from underwatch.debug import Debugger, GdbServer
    from underwatch.hidden import Report
    from underwatch.linux import Kernel
    from underwatch.policy import Enforcement
    from underwatch.probes import Probes
    from underwatch.respond import Action, Response


_CR0_PAGING = 1 << 31
_CR4_FIVE_LEVELS = 1 << 12
_EFER_LONG_MODE = 1 << 10


class Info(NamedTuple):
    boot: str
    cpus: int
    baud: int
    machine: str
    version: str
    kernel_hint: str | None
    """The path of the vmlinuz that was booted, if the owner of the link knows it."""


class Guest(ABC):
    """The base of `Machine`, `Attachment` and `Connection`. Any thread may call it.

    Each is one client of the link. Its pauses, breakpoints and watchpoints end when it does.
    """

    def __init__(self) -> None:
        self._pausing_threads: list[threading.Thread] = []
        self._paused_by: threading.Thread | None = None

    @abstractmethod
    def _call(self, request: str, /, **arguments: Any) -> Any:
        """Asks the owner of the link. The requests are those of `owner.client.Client`."""

    def order(self, name: str, /, **fields: Any) -> Fields:
        """Gives one order of docs/orders.md, and returns the fields of its answer."""
        if name == "resume":
            self._paused_by = None
        return dict(self._call("order", name=name, fields=fields))

    @property
    def info(self) -> Info:
        return Info(**self._call("info"))

    def status(self) -> dict[str, Any]:
        """What `underwatch status --json` prints."""
        info, counters = self.info, self.order("status")
        ram = self.memory_map()
        checkpoints = self.checkpoints() if "checkpoints" in counters["on"] else None
        return {
            "version": info.version,
            "machine": info.machine,
            "boot": info.boot,
            "cpus": info.cpus,
            "paused": self.order("poll")["paused"],
            "services": counters.pop("on"),
            "services_off": counters.pop("off"),
            "ram": [{"address": hex(part.start), "size": len(part)} for part in ram],
            "baud": info.baud,
            "checkpoints": checkpoints.open if checkpoints else [],
            "impasse": checkpoints and checkpoints.impasse,
            **counters,
        }

    def enable(self, *services: str) -> None:
        """Turns services on, with those that they need, and returns once they work."""
        self._call("switch", services=list(services), on=True)

    def disable(self, *services: str) -> None:
        self._call("switch", services=list(services), on=False)

    def pause(self, *, keep: bool = False) -> None:
        """Stops the guest until `resume`. With `keep` the pause outlives this client."""
        self._call("pause", keep=keep)
        if not keep:
            self._paused_by = threading.current_thread()

    def resume(self) -> bool:
        """Ends this client's pause and a kept one. False if something else still holds one."""
        self._paused_by = None
        return bool(self._call("resume"))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The guest stands still inside the block, or else LapsedError says that it did not."""
        self._call("hold")
        self._pausing_threads.append(thread := threading.current_thread())
        try:
            yield
        except BaseException:
            with suppress(UnderwatchError):
                self._call("release")
            raise
        else:
            self._call("release")
        finally:
            self._pausing_threads.remove(thread)

    def registers(self, cpu: int = 0) -> dict[str, int]:
        answer = self._order_for_cpu("registers", cpu)
        if answer["activity"] == "unstarted":
            raise refusal("registers", "not_started")
        return dict(zip(enumeration("register"), answer["values"], strict=False))

    def set_register(self, name: str, value: int, cpu: int = 0) -> None:
        """Changes a general register, `rip` or the arithmetic flags of a paused guest."""
        self._order_for_cpu("set_register", cpu, name=name, value=value)

    def memory_map(self) -> list[range]:
        """The physical addresses of the guest's RAM."""
        return ram_ranges(self.order("memory_map"))

    @property
    def physical(self) -> Memory:
        return self.virtual(0, 0)

    def virtual(self, root: int, levels: int) -> Memory:
        return Memory(self.order, lambda: self.info.baud, root, levels)

    def memory(
        self, *, cpu: int | None = None, space: int | None = None, pid: int | None = None
    ) -> Memory:
        """Memory as a CPU sees it now, or an address space, or a process, or else the kernel."""
        if [cpu, space, pid].count(None) < 2:
            raise UnderwatchError("cpu, space and pid each choose an address space: give one")
        if cpu is not None:
            return self._memory_of_cpu(cpu)
        if space is not None:
            self.enable("processes")
            return Space(self, space).memory(self._memory_of_cpu(0).levels)
        if pid is not None:
            from underwatch.linux.processes import memory_of

            return memory_of(self, pid)
        return self.kernel().memory

    @property
    def events(self) -> list[Event]:
        """The latest 100,000 events. The log has them all."""
        events: list[Event] = []
        position, end = 0, self._call("event_count")
        while position < end:
            fresh, position = self._news(position, None)
            if not fresh:
                break
            events += fresh
        return events

    def follow(self, timeout: float | None = None, *, past: bool = True) -> Iterator[Event]:
        """Yields `events` if `past`, then each new one until the end. `timeout` bounds a wait."""

        def batches(position: int) -> Iterator[list[Event]]:
            while True:
                fresh, position = self._news(position, timeout)
                if not fresh:
                    return
                yield fresh

        return itertools.chain.from_iterable(batches(0 if past else self._call("event_count")))

    def wait_for(self, type: str, *, timeout: float | None = None, **fields: object) -> Event:
        """The first event, past or to come, of this type and with these fields."""
        wanted, started = {"type": type, **fields}.items(), time.monotonic()
        for event in self.follow(timeout):
            if wanted <= event.items():
                return event
            if timeout is not None and time.monotonic() - started > timeout:
                raise MachineTimeoutError(f"no {type} event came in {timeout:g} s")
        raise LinkError(f"the link closed before a {type} event came")

    def kernel(
        self,
        vmlinuz: AnyPath | None = None,
        progress: Callable[[str], None] | None = None,
        **options: Any,
    ) -> "Kernel":
        """The running Linux kernel, with its symbols and types."""
        from underwatch.linux import find_kernel

        return find_kernel(self, vmlinuz, progress, **options)

    def ps(self, **options: Any) -> list[dict[str, Any]]:
        from underwatch.linux.processes import list_processes

        return list_processes(self, **options)

    def hidden(self) -> list[Event]:
        """The `hidden.*` events that still stand. It turns that service on."""
        self.enable("hidden")
        return self.findings()

    def findings(self) -> list[Event]:
        """The same, but it turns nothing on."""
        return [Event(finding) for finding in self._call("findings")]

    def reported(self) -> "Report":
        """The guest's latest list of processes: the very one that `hidden` compared."""
        from underwatch.hidden.lists import latest_report

        return latest_report(self)

    def earlier_cpu_times(self) -> dict[int, float]:
        """For each space, the seconds that its process ran in the spaces that it left by exec."""
        return dict(self._call("earlier_cpu_times"))

    def dump(self, path: AnyPath, **options: Any) -> Any:
        from underwatch.dump import dump

        return dump(self, path, **options)

    def dump_process(self, path: AnyPath, **options: Any) -> Any:
        from underwatch.dump import dump_process

        return dump_process(self, path, **options)

    def checkpoint(
        self, *, network: bool = False, switch_off: bool = False, sync: bool = False
    ) -> "Checkpoint":
        """Takes one of the whole machine: see docs/checkpoints.md. `with` undoes its block."""
        from underwatch.checkpoints.checkpoint import take

        return take(self, network, switch_off, sync)

    def checkpoints(self) -> "State":
        from underwatch.checkpoints.checkpoint import state

        return state(self)

    def rollback(self, *, end: bool = False) -> "Outcome":
        """Returns to the newest checkpoint, and keeps it unless `end`."""
        from underwatch.checkpoints.checkpoint import rollback

        return rollback(self, None, end)

    def commit(self, *, warn: Callable[[str], object] | None = None) -> "Outcome":
        """Ends the newest checkpoint. `warn` hears beforehand if a power cut could do harm."""
        from underwatch.checkpoints.checkpoint import commit

        return commit(self, None, warn)

    def diff(self, *, files: bool = True, sync: bool = True) -> "Diff":
        """What has changed since the newest checkpoint."""
        from underwatch.checkpoints.checkpoint import newest

        return newest(self).diff(files=files, sync=sync)

    def probes(self, name: str | None = None, **options: Any) -> "Probes":
        """A set of probes, to be filled by `add`: see docs/probes.md. `with` removes them."""
        from underwatch.probes import Probes

        return Probes(self, name, **options)

    def guard(
        self,
        *,
        read_only: Iterable[str] = (),
        append_only: Iterable[str] = (),
        allow: Iterable[str] = (),
    ) -> None:
        """Protects files and folders until `lift_guard` or the next boot: see docs/policy.md."""
        from underwatch.policy.guard import guard

        self._check_not_pausing()
        guard(self, read_only, append_only, allow)

    def lift_guard(self) -> bool:
        """False if there was none."""
        from underwatch.policy.guard import lift_guard

        return lift_guard(self)

    def enforce(self, policy: AnyPath | None = None, **options: Any) -> "Enforcement":
        """Arms a policy file, `trace=` or `trust=` in this boot. `with` ends what needs a host."""
        from underwatch.policy import enforce

        self._check_not_pausing()
        return enforce(self, policy, **options)

    def kill(self, **options: Any) -> "Response":
        """Ends the process that `space=` or `pid=` names: see docs/responding.md."""
        return self._respond("kill", options)

    def freeze(self, **options: Any) -> "Response":
        return self._respond("freeze", options)

    def thaw(self, **options: Any) -> "Response":
        return self._respond("thaw", options)

    def write_profile(self, folder: AnyPath, **options: Any) -> Any:
        from underwatch.interop import write_profile

        return write_profile(self, folder, **options)

    def mount(self, folder: AnyPath, **options: Any) -> Any:
        from underwatch.interop import mount

        return mount(self, folder, **options)

    def debugger(self, **options: Any) -> "Debugger":
        from underwatch.debug import Debugger

        return Debugger(self, **options)

    def gdbserver(self, **options: Any) -> "GdbServer":
        from underwatch.debug import GdbServer

        return GdbServer(self, **options)

    def _respond(self, action: "Action", options: dict[str, Any]) -> "Response":
        from underwatch.respond import respond

        self._check_not_pausing()
        return respond(self, action, **options)

    def _news(self, position: int, timeout: float | None) -> tuple[list[Event], int]:
        """Events from number `position` on, and the next number. There are none at the end."""
        events, position = self._call("events", position=position, timeout=timeout)
        return [Event(event) for event in events], position

    def _await_event(self, type: str, position: int | None, timeout: float) -> int:
        """The position after the next such event, or at the timeout. None asks for the present."""
        if position is None:
            return int(self._call("event_count"))
        return int(self._call("await_event", type=type, position=position, timeout=timeout))

    def _check_not_pausing(self) -> None:
        """A thread that waited for a guest which it holds still itself would wait for ever."""
        if threading.current_thread() in (self._paused_by, *self._pausing_threads):
            raise UnderwatchError("the guest is paused, so it can run nothing: resume it first")

    def _order_for_cpu(self, order: str, cpu: int, **fields: Any) -> Fields:
        if cpu not in range(cpus := self.info.cpus):
            raise OrderError(f"there is no CPU {cpu}: give 0 to {cpus - 1}", "bad_value")
        return self.order(order, of_cpu=cpu, **fields)

    def _memory_of_cpu(self, cpu: int) -> Memory:
        registers = self.registers(cpu)
        if not registers["cr0"] & _CR0_PAGING:
            return self.physical
        if not registers["efer"] & _EFER_LONG_MODE:
            raise UnderwatchError(f"CPU {cpu} uses 32-bit paging: give physical addresses")
        levels = 5 if registers["cr4"] & _CR4_FIVE_LEVELS else 4
        return self.virtual(registers["cr3"] & FRAME, levels)

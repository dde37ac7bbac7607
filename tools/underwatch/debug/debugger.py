"""Stops, steps and continues a live guest."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Literal, NamedTuple, Self

from underwatch.debug.places import Place, Places
from underwatch.debug.probe import Kind, Piece, Probe, breakpoint_pieces, watchpoint_pieces
from underwatch.debug.snapshot import LINE, Snapshot, pieces
from underwatch.errors import MachineTimeoutError
from underwatch.guest import Guest
from underwatch.memory import Memory
from underwatch.orders.errors import LapsedError, LinkError, NotPresentError, OrderError
from underwatch.orders.table import Fields
from underwatch.paths import AnyPath
from underwatch.units import PAGE_SIZE

POLL_INTERVAL = 0.25  # Seconds. A `pause` event ends the wait sooner, unless noise eats it.

Cause = Literal["pause", "step", "breakpoint", "watchpoint"]


class Stop(NamedTuple):
    cause: Cause
    cpu: int
    registers: dict[str, int]
    """That CPU's: before a breakpoint's instruction, and after a watchpoint's."""
    probe: Probe | None = None
    address: int | None = None
    """Where the probe is. For a long watchpoint, where the piece that was hit starts."""


class Debugger:
    """Leaves the guest running until a probe is hit or `pause` is called. For one thread."""

    def __init__(self, guest: Guest, *, vmlinuz: AnyPath | None = None) -> None:
        self.guest = guest
        self.probes: list[Probe] = []
        self.stop: Stop | None = None
        self._places = Places(guest, vmlinuz)
        self._snapshot = Snapshot(guest)
        self._holds = False  # Unlike `stop`, true even if the link failed in describing it.
        self._stop_is_news = False
        self._known_run: int | None = None
        self.cpu = 0
        """The one that is meant when none is given. Each stop but a pause sets it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.close()
        except LinkError:
            if error is None:
                raise

    def close(self) -> None:
        """Removes the probes, and lets the guest run on. After a LinkError, try it again."""
        while self.probes:
            with suppress(LapsedError):
                self.probes[-1].remove()
        with suppress(LapsedError):
            self._let_go()

    def breakpoint(self, place: Place, *, pause: bool = True, pid: int | None = None) -> Probe:
        """At an address, a kernel symbol or "symbol+offset". Without `pause` it only counts."""
        address = self._places.address(place)
        with self._tables(pid) as tables:
            return self._add("breakpoint", breakpoint_pieces(tables(address), address), pause)

    def watchpoint(
        self,
        place: Place,
        size: int,
        *,
        reads: bool = False,
        writes: bool = True,
        pause: bool = True,
        pid: int | None = None,
        physical: bool = False,
    ) -> Probe:
        """Watches the RAM that is now behind the range, through whichever address it is reached."""
        address = self._places.address(place)
        with self._tables(pid) as tables:
            memory = self.guest.physical if physical else tables(address)
            parts = watchpoint_pieces(memory, address, size, reads, writes)
            return self._add("watchpoint", parts, pause)

    def describe(self, address: int) -> str:
        """As "symbol+0x1f", by the guest kernel's own table, or else in hexadecimal."""
        return self._places.describe(address)

    def pause(self) -> Stop:
        """Stops the guest now. If a probe was quicker, that is the stop."""
        self._stop_is_news = False
        if self.stop:
            return self.stop
        self._holds = True
        self.guest.pause()
        state = self.guest.order("poll")
        return self._hit(state) or self._stand(state, "pause", self.cpu)

    def wait(self, timeout: float | None = None) -> Stop | None:
        """Lets the guest run, if it is stopped, until a probe is hit. None after `timeout`."""
        self.resume()
        if self._stop_is_news:
            return self.pause()
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            patience = max(0, min(POLL_INTERVAL, deadline - time.monotonic()))
            events, until = self.guest.follow(patience, past=False), time.monotonic() + patience
            if stop := self._hit(self.guest.order("poll")):
                return stop
            if not patience:
                return None
            with suppress(MachineTimeoutError):
                for event in events:
                    if event.type == "pause" or time.monotonic() > until:
                        break

    def stops(self, timeout: float | None = None) -> Iterator[Stop]:
        """Each stop in turn, until none comes for `timeout` seconds."""
        return iter(lambda: self.wait(timeout), None)

    def step(self, cpu: int | None = None) -> Stop:
        """Runs one instruction, with interrupts held off, while the other CPUs stand."""
        cpu = self._choose(cpu)
        self._snapshot.registers(cpu)  # A clear error for a CPU that cannot step.
        self._stop_is_news = False
        self.guest.order("step", of_cpu=cpu)
        state = self.guest.order("poll")
        return self._hit(state) or self._stand(state, "step", cpu)

    def resume(self, *, step_past: bool = True) -> None:
        """Lets the guest run on. Without `step_past`, the breakpoint just reported is hit again.

        If the instruction under it hits a watchpoint, the guest stays, and `wait` gives that stop.
        """
        if not (stop := self.stop) or self._stop_is_news:
            return
        stays = stop.cause == "breakpoint" and self.registers(stop.cpu)["rip"] == stop.address
        if step_past and stays and self.step(stop.cpu).cause == "watchpoint":
            self._stop_is_news = True
            return
        self._let_go()

    def activity(self, cpu: int | None = None) -> str:
        """Whether the CPU was "running", "halted" or "unstarted" at the stop."""
        return self._snapshot.cpu(self._choose(cpu)).activity

    def registers(self, cpu: int | None = None) -> dict[str, int]:
        return self._snapshot.registers(self._choose(cpu))

    def set_register(self, name: str, value: int, cpu: int | None = None) -> None:
        self._snapshot.set_register(self._choose(cpu), name, value)

    def read(self, place: Place, size: int, cpu: int | None = None, *, whole: bool = True) -> bytes:
        """Memory as the CPU sees it, and the kernel's. Unless `whole`, a later hole ends it."""
        data = b""
        try:
            for page in self._snapshot.read(self._choose(cpu), self._places.address(place), size):
                data += page
        except NotPresentError:
            if whole or not data:
                raise
        return data

    def read_string(self, place: Place, limit: int = PAGE_SIZE, cpu: int | None = None) -> bytes:
        text = b""
        for address, size in pieces(self._places.address(place), limit, LINE):
            head, zero, _ = self.read(address, size, cpu).partition(b"\0")
            text += head
            if zero:
                break
        return text

    def write(self, place: Place, data: bytes, cpu: int | None = None) -> None:
        self._snapshot.write(self._choose(cpu), self._places.address(place), data)

    def _let_go(self) -> None:
        self.stop, self._stop_is_news = None, False
        if self._holds:
            self.guest.resume()
        self._holds = False

    def _choose(self, cpu: int | None) -> int:
        if not self.stop:
            raise OrderError("the guest is running: call pause() or wait() first", "not_paused")
        return self.cpu if cpu is None else cpu

    @contextmanager
    def _tables(self, pid: int | None) -> Iterator[Callable[[int], Memory]]:
        """The page tables for an address. The guest stands, or they might be freed meanwhile."""
        if not self.probes:  # Then nothing would have told us of a restart.
            self.guest.enable("probes")
            self._known_run = None
        if pid is not None:
            self._places.kernel()  # It may take minutes, so not in the pause.
        with nullcontext() if self.stop else self.guest.paused():
            snapshot = self._snapshot if self.stop else Snapshot(self.guest)
            process = None if pid is None else self.guest.memory(pid=pid)
            yield lambda address: process or snapshot.memory(self.cpu, address)

    def _add(self, kind: Kind, parts: list[Piece], pause: bool) -> Probe:
        probe = Probe(self.guest, kind, parts, pause, self._drop)
        self.probes.append(probe)
        probe.plant()
        return probe

    def _drop(self, probe: Probe, numbers: list[int]) -> None:
        """A hit that nobody has waited for would otherwise hold the guest for ever."""
        if probe in self.probes:
            self.probes.remove(probe)
        if numbers and probe.pauses and not self._holds:
            self._holds = True  # For `close`, if the link fails here.
            state = self.guest.order("poll")
            self._holds = self._is_hit(state) and state["probe"] in numbers
            self._let_go()

    def _is_hit(self, state: Fields) -> bool:
        """While another client holds the guest, the last stop is still to be seen."""
        is_new = state["paused"] and state["runs"] != self._known_run
        return bool(is_new and state["cause"] in ("breakpoint", "watchpoint"))

    def _hit(self, state: Fields) -> Stop | None:
        for probe in self.probes if self._is_hit(state) else ():
            if (address := probe.claim(state["probe"])) is not None:
                return self._stand(state, probe.kind, state["by_cpu"], probe, address)
        return None

    def _stand(
        self,
        state: Fields,
        cause: Cause,
        cpu: int,
        probe: Probe | None = None,
        address: int | None = None,
    ) -> Stop:
        self._holds = True
        self._snapshot, self._known_run, self.cpu = Snapshot(self.guest), state["runs"], cpu
        self.stop = Stop(cause, cpu, self._snapshot.registers(cpu), probe, address)
        return self.stop

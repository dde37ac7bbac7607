"""Each action from start to finish: find the process, signal it, and see that it worked."""

import time
from dataclasses import dataclass
from typing import Literal

from underwatch.errors import UnderwatchError
from underwatch.guest import Guest
from underwatch.linux.errors import NoProcessError
from underwatch.linux.kernel import Kernel, Progress
from underwatch.linux.processes import live_spaces
from underwatch.linux.targets import Target, Targets
from underwatch.paths import AnyPath
from underwatch.respond.delivery import at_a_tick, send_signal
from underwatch.respond.links import mend_links
from underwatch.respond.patience import NotObeyedError, intervals
from underwatch.spaces import check_choice

Action = Literal["kill", "freeze", "thaw"]

# The guest's numbers, whatever the host's are.
_SIGNALS = {"kill": ("SIGKILL", 9), "freeze": ("SIGSTOP", 19), "thaw": ("SIGCONT", 18)}
_STOPPED = "T"
_INIT = 1


@dataclass(frozen=True)
class Signalled:
    pid: int
    name: str
    hidden: bool
    mended: bool


@dataclass(frozen=True)
class Response:
    """An action that has had its effect. docs/responding.md describes the fields."""

    action: Action
    space: int | None
    processes: list[Signalled]
    confirmed_by: Literal["hypervisor", "guest kernel"]


def respond(
    guest: Guest,
    action: Action,
    *,
    space: int | None = None,
    pid: int | None = None,
    timeout: float = 30.0,
    vmlinuz: AnyPath | None = None,
    progress: Progress | None = None,
) -> Response:
    """`timeout` is in seconds of the guest's running, for the delivery and again for the effect."""
    check_choice(space, pid)
    if not timeout > 0:
        raise UnderwatchError(f"the timeout is {timeout:g}: give more than 0 seconds")
    job = _Job(guest.kernel(vmlinuz, progress), action, timeout)
    target = job.find(space, pid)
    signalled = job.signal(target)
    job.await_effect(target)
    from_below = job.ends_space(target)
    return Response(action, target.space, signalled, "hypervisor" if from_below else "guest kernel")


class _Job:
    def __init__(self, kernel: Kernel, action: Action, timeout: float) -> None:
        self._kernel, self._guest, self._targets = kernel, kernel.guest, Targets(kernel)
        self._action, self._timeout = action, timeout
        self._signal_name, self._signal = _SIGNALS[action]

    def find(self, space: int | None, pid: int | None) -> Target:
        with self._guest.paused():
            target = self._targets.find(space, pid)
        if any(process.pid == _INIT for process in target.processes):
            raise UnderwatchError(
                "process 1 is init, without which the guest cannot run: choose another,"
                " or `underwatch pause` the whole guest"
            )
        return target

    def signal(self, target: Target) -> list[Signalled]:
        signalled = []
        for process in target.processes:
            with at_a_tick(self._kernel, self._timeout) as cpu:
                if not self._targets.exists(process):
                    continue
                will_be_reaped = process.hidden and self._action == "kill"
                mended = will_be_reaped and mend_links(self._kernel, process.address)
                send_signal(self._kernel, cpu, process.address, self._signal)
            signalled.append(Signalled(process.pid, process.name, process.hidden, mended))
        if not signalled:
            raise _exited(target.processes[0].pid)
        return signalled

    def await_effect(self, target: Target) -> None:
        sent = f"{self._signal_name} was sent"
        for interval in intervals(self._guest, self._timeout, sent):
            time.sleep(interval)
            with self._guest.paused():
                if not (obstacle := self._obstacle(target)):
                    return
        raise NotObeyedError(
            f"{sent}, but after {self._timeout:g} s {obstacle}: it is blocked in the kernel, traced"
            " or protected, so look again later, or `underwatch pause` the whole guest"
        )

    def ends_space(self, target: Target) -> bool:
        return self._action == "kill" and target.space is not None and not target.is_shared

    def _obstacle(self, target: Target) -> str | None:
        for process in target.processes:
            states = self._targets.states(process)
            if not states and self._action != "kill":
                raise _exited(process.pid)
            wrong = {"kill": states, "freeze": states - {_STOPPED}, "thaw": states & {_STOPPED}}
            if letters := wrong[self._action]:
                return f"process {process.pid} is in state {', '.join(sorted(letters))}"
        if self.ends_space(target) and any(s.id == target.space for s in live_spaces(self._guest)):
            return f"space {target.space} lives on"
        return None


def _exited(pid: int) -> NoProcessError:
    return NoProcessError(f"process {pid} has exited meanwhile: `underwatch ps` lists the rest")

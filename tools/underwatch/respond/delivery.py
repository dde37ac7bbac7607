"""Has the guest's kernel send a signal, by turning one call of a timer tick into another.

The tick calls `run_posix_cpu_timers` with no lock held, and the next tick makes up for a call that
is skipped. It has no arguments and no result, so the argument registers are free at its entry, and
nothing counts until `rip` is set: the link may die at any point. Interrupts are off there, so RCU
cannot free a task that was seen alive during the pause.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from underwatch.debug import Debugger
from underwatch.linux import Kernel
from underwatch.respond.patience import NotObeyedError, intervals

_TICK = "run_posix_cpu_timers"
# Unlike `send_sig` it can address a whole process, whose first thread may be dead or blocked.
_SENDER = "do_send_sig_info"
_SEND_SIG_PRIV = 1  # include/linux/sched/signal.h: from the kernel, so no rights are checked.
_PIDTYPE_TGID = 1


@contextmanager
def at_a_tick(kernel: Kernel, timeout: float) -> Iterator[int]:
    """Gives a CPU that stands at the tick's call. The guest is paused inside the block."""
    guest, entry = kernel.guest, kernel.symbols[_TICK]
    with Debugger(guest) as debugger:
        debugger.breakpoint(entry)
        for interval in intervals(guest, timeout, "no signal was sent"):
            if stop := debugger.wait(interval):
                with guest.paused():  # Until here, another client could have moved the CPU.
                    if guest.registers(stop.cpu)["rip"] == entry:
                        yield stop.cpu
                        return
    raise NotObeyedError(
        f"no signal was sent, since the guest's kernel took no timer tick in {timeout:g} s:"
        " raise --timeout, or keep an `underwatch dump` of it"
    )


def send_signal(kernel: Kernel, cpu: int, task: int, number: int) -> None:
    """With a CPU from `at_a_tick`. It is sent once the guest runs on."""
    arguments = {"rdi": number, "rsi": _SEND_SIG_PRIV, "rdx": task, "rcx": _PIDTYPE_TGID}
    for name, value in (*arguments.items(), ("rip", kernel.symbols[_SENDER])):
        kernel.guest.set_register(name, value, cpu)

"""How the services' cost grows with the guest's processes, RAM and CPUs."""

from typing import NamedTuple

from tests.bench import costs, worst_costs
from tests.boot.guest import PROGRAMS, machine_with_programs, sh

BY_EVENT = [name for name in worst_costs.SERVICES if name != "hidden"]  # That works by the second.
COUNTS = {"forks": 300, "switches": 10_000}
SPINS = 1_000_000_000  # Ten seconds, and so about ten reports.
BASE = {"processes": 100, "memory": 512, "cpus": 1}
GROWN = {
    "10 times the processes": {"processes": 1000},
    "10 times the RAM": {"memory": 5120},
    "8 CPUs": {"cpus": 8},
}
MAX_GROWTH = 1.25
A_YEAR = 365 * 86_400_000_000  # In microseconds.


class Scale(NamedTuple):
    ticks_a_fork: float
    ticks_a_switch: float
    hiddens_share: float | None
    reserved: int
    pool_used: int


def _ticks_for_each(machine):
    runs = worst_costs.usual_strain(machine, COUNTS)
    return [runs[kind].modelled_ticks / count for kind, count in COUNTS.items()]


def _spin(machine):
    sh(machine, f"sleep 2; {PROGRAMS}/costs execs 1 {SPINS}")
    return costs.between_marks(machine, "execs").modelled_ticks


def measure(processes, memory, cpus):
    """What the services add to the same machine without them. The other processes sleep."""
    with machine_with_programs(disable="processes", pool=8, memory=memory, cpus=cpus) as machine:
        worst_costs.prepare(machine)
        sh(machine, f"crowd workers sleeper {processes} 1 {A_YEAR} 1")
        idle = _ticks_for_each(machine)
        machine.enable(*BY_EVENT)
        sh(machine, "killall -STOP sleeper; sleep 1; killall -CONT sleeper")  # So that each runs.
        busy = _ticks_for_each(machine)
        fork, switch = (more - less for more, less in zip(busy, idle, strict=True))
        assert len(machine.ps()) > processes
        without = _spin(machine) if cpus == 1 else None  # Or the reporter would run elsewhere.
        machine.enable("hidden")
        share = without and _spin(machine) / without - 1
        pool_used = machine.status()["pool_used"]
        return Scale(fork, switch, share, costs.reserved_bytes(machine), pool_used)

"""What the services that an appliance leaves on cost together, at their worst, and the targets."""

from typing import NamedTuple

from tests.bench import costs
from tests.boot.guest import PROGRAMS, of_type, sh

SERVICES = ("processes", "names", "hidden", "disk", "integrity")
COUNTS = {"forks": 500, "pages": 50_000, "switches": 20_000}

MAX_COMPILE_OVERHEAD = 0.01
MAX_OVERHEAD = 0.05
MAX_EXITS_A_SWITCH = 2
MAX_TICKS_A_SWITCH = 2_600


class Worst(NamedTuple):
    forks: float
    pages: float
    exits_a_switch: float
    ticks_a_switch: float
    switches_counted: int


def prepare(machine):
    sh(machine, f"cp {PROGRAMS}/strain /usr/bin; /usr/bin/strain forks 10")


def strain(machine, counts):
    """On one CPU, so that the time which passes is that of the work. All CPUs' exits count.

    Each sleep outlasts the polling for more orders, and the sending of earlier events.
    """
    runs = {}
    for kind, count in counts.items():
        sh(machine, f"sync; sleep 2; taskset 1 /usr/bin/strain {kind} {count}; sleep 1")
        runs[kind] = costs.between_marks(machine, kind)
    return runs


def usual_strain(machine, counts=COUNTS):
    """Now and then the kernel does chores worth a point of the forks, so their median counts."""
    forks = [strain(machine, {"forks": counts["forks"]})["forks"] for _ in range(2)]
    runs = strain(machine, counts)
    forks = sorted([*forks, runs["forks"]], key=lambda run: run.modelled_ticks)
    return runs | {"forks": forks[1]}


def measure(machine):
    """Over the same machine with no service, which is how it must have booted."""
    prepare(machine)
    idle = usual_strain(machine)
    machine.enable(*SERVICES)
    busy = usual_strain(machine)
    switches = [event.switches for event in of_type(machine.events, "process.exit")]
    return Worst(
        *(busy[kind].modelled_ticks / idle[kind].modelled_ticks - 1 for kind in ("forks", "pages")),
        (busy["switches"].exits - idle["switches"].exits) / COUNTS["switches"],
        (busy["switches"].modelled_ticks - idle["switches"].modelled_ticks) / COUNTS["switches"],
        sum(sorted(switches)[-2:]),
    )

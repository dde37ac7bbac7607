"""Pairs the hypervisor's process events with the kernel's trace, one to one."""

import math
from collections import defaultdict
from dataclasses import dataclass

from tests.boot.guest import catch_up, of_type, sh
from tests.boot.hardware import is_qemu
from tests.boot.kernel_trace import Space
from underwatch import Event

# Events are stamped in microseconds, and Bochs' CPUs take turns of 1,024 ticks. QEMU's ticks are
# the host's, of which many pass while a mark is stamped.
CLOCK_SLACK = 250_000 if is_qemu() else 2_500

# Ticks from the kernel's call to switch until the hypervisor has looked at the tables. QEMU's
# host may run something else in between, so there a start need only lie within the space's life.
START_DELAY = math.inf if is_qemu() else 100_000


@dataclass
class Pair:
    truth: Space
    start: Event
    exit: Event | None


class Comparison:
    def __init__(self, machine, trace):
        self.trace = trace
        if is_qemu():
            sh(machine, "seq 5 | uw mark -")
        self._mark = catch_up(machine)
        events = machine.events
        self._tsc_hz = events[0].tsc_hz
        if is_qemu():  # The mark that was stamped soonest after it read the TSC.
            self._mark = max(of_type(events, "mark"), key=lambda m: m.tsc - m.time * self._tsc_hz)
        self.troubles = of_type(events, "lost", "alert")

        exits = {event.space: event for event in of_type(events, "process.exit")}
        unpaired = defaultdict(list)
        for space in trace.spaces:
            if space.ran:
                unpaired[space.root].append(space)
        self.pairs, self.invented = [], []
        for start in of_type(events, "process.start"):
            if not trace.begin <= self._tsc(start) <= trace.end:
                continue
            candidates = unpaired[int(start.root, 16)]
            truth = next((space for space in candidates if self._starts(start, space)), None)
            if truth:
                candidates.remove(truth)
                self.pairs.append(Pair(truth, start, exits.get(start.space)))
            else:
                self.invented.append(start)
        self.missed = [space for spaces in unpaired.values() for space in spaces]

    def _tsc(self, event):
        return self._mark.tsc + (event.time - self._mark.time) * self._tsc_hz

    def _starts(self, event, space):
        latest = min(space.first_loaded + START_DELAY, space.emptied)
        return (
            event.cpu in space.cpus
            and space.first_loaded - CLOCK_SLACK <= self._tsc(event) <= latest + CLOCK_SLACK
        )

    def _ends_in_time(self, pair):
        tsc = self._tsc(pair.exit) if pair.exit else math.inf
        if pair.truth.emptied == math.inf:
            return tsc > self.trace.end
        return (
            pair.exit
            and pair.exit.root == pair.start.root
            and pair.truth.emptied - CLOCK_SLACK <= tsc <= pair.truth.freed + CLOCK_SLACK
        )

    @property
    def ended(self):
        return [pair for pair in self.pairs if pair.truth.emptied != math.inf]

    @property
    def never_ran(self):
        return [space for space in self.trace.spaces if not space.ran]

    def assert_exact(self):
        """Each space that ran has its start, its exit and its switches, and there is no other."""
        faults = {
            "troubles": self.troubles,
            "missed": self.missed,
            "invented": self.invented,
            "wrong exit": [pair for pair in self.pairs if not self._ends_in_time(pair)],
            "wrong switches": [
                pair
                for pair in self.ended
                if pair.exit
                and not 0 <= pair.exit.switches - pair.truth.switches <= pair.truth.late_switches
            ],
        }
        report = [f"{len(cases)} {name}: {cases[:3]}" for name, cases in faults.items() if cases]
        assert not report, "\n".join(report)

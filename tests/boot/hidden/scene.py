"""A guest in which a test hides processes, and what the hypervisor then makes of it."""

import itertools
import re
from typing import NamedTuple

from tests.boot.guest import PATIENCE, catch_up, machine_with_programs, of_type, sh

# The paper's busy process works for 250 ms and sleeps for 500, on average.
BUSY = {"run": 0.25, "sleep": 0.5}
IDLE = {"run": 0, "sleep": 1e9}

_seeds = itertools.count(1)


class Worker(NamedTuple):
    pid: int
    space: int
    born: float


def watched_machine(enable="hidden", **options):
    return machine_with_programs(enable=enable, **options)


class Scene:
    """Starts afresh on a running machine. A `filtered` report leaves out the name "hidden"."""

    def __init__(self, machine, *, filtered=True):
        self.machine = machine
        machine.disable("hidden")
        sh(machine, "kill -KILL -1; sleep 2")
        self.events = []
        self._fresh = machine.follow(PATIENCE, past=False)
        machine.enable("hidden")
        sh(machine, f"{'filtered-report' if filtered else 'uw report'} --background")

    def start(self, name, count=1, *, run, sleep):
        times = f"{round(run * 1e6)} {round(sleep * 1e6)}"
        return self.launch(name, f"crowd workers {name} {count} {times} {next(_seeds)}", count)

    def launch(self, name, command, count=1):
        """Workers, with the spaces that started just before their marks."""
        begin = self.catch_up()
        sh(self.machine, command)
        end, workers, start = self.catch_up(), [], None
        for event in self.events[begin:end]:
            if event.type == "process.start":
                start = event
            elif event.type == "mark" and (found := re.fullmatch(rf"{name} (\d+)", event.text)):
                workers.append(Worker(int(found[1]), start.space, start.time))
        assert len(workers) == count
        return workers

    def churn(self, rate, kind="churn"):
        if rate:
            sh(self.machine, f"crowd {kind} {rate} {next(_seeds)}")

    def catch_up(self):
        """Takes in all events so far, and returns how many there are."""
        mark = catch_up(self.machine)
        while not self.events or self.events[-1] != mark:
            self.events.append(next(self._fresh))
        return len(self.events)

    @property
    def now(self):
        return self.events[self.catch_up() - 1].time

    def wait(self, seconds, until=lambda: False):
        """Lets that much guest time pass, in steps, unless the condition holds before."""
        end = self.now + seconds
        while not until() and (left := end - self.events[-1].time) > 0:
            sh(self.machine, f"sleep {min(left, max(2, seconds / 50)):.3f}")
            self.catch_up()
        return until()

    def of_type(self, *types):
        return of_type(self.events, *types)

    @property
    def identified(self):
        return {event.space for event in self.of_type("hidden.identified")}

    @property
    def alarms(self):
        return [event for event in self.events if "severity" in event]

"""What really happened to address spaces, by the guest kernel's own trace."""

import math
import re
from dataclasses import dataclass, field

from tests.boot.guest import PATIENCE, sh

TRACING = "/sys/kernel/tracing"

PROBES = (
    "p:creating pgd_alloc mm=$arg1",
    "r64:created pgd_alloc root=$retval ram=@page_offset_base patching=@poking_mm",
    "p:loaded switch_mm_irqs_off mm=$arg2",
    "p:emptied exit_mmap mm=$arg1",
    "p:freed pgd_free mm=$arg1",
)

# Tracing starts before the first process does, so that the boot can be checked too. Naming
# a tracer makes the kernel give the buffer its full size at once.
KERNEL_ARGUMENTS = "ftrace=nop trace_clock=x86-tsc trace_buf_size=8M kprobe_event=" + ";".join(
    probe.replace(" ", ",") for probe in PROBES
)

RECORD = re.compile(r"-(\d+) +\[(\d+)\] \S+ +(\d+): (\w+): \(.*\) (.*)")


@dataclass
class Space:
    """Times are readings of the TSC, and infinite for what the trace ended too early to see."""

    root: int
    created: int
    first_loaded: float = math.inf
    emptied: float = math.inf
    freed: float = math.inf
    switches: int = 0
    late_switches: int = 0
    """Once its teardown has begun. An idle CPU returns to it after each call of the firmware."""
    cpus: set[int] = field(default_factory=set)

    @property
    def ran(self):
        return self.switches > 0


class Trace:
    """The spaces that were created between `begin` and `end`."""

    def __init__(self, text):
        self.spaces = []
        self.text_patches = 0
        self._by_mm, self._creating, self._loaded, self._patching_mm = {}, {}, {}, None

        lines = [line for line in text.splitlines() if not line.startswith("#")]
        kept, written = re.search(r"entries-written: (\d+)/(\d+)", text).groups()
        assert int(kept) == int(written) == len(lines), "the trace buffer lost records"
        times = []
        for line in lines:
            task, cpu, tsc, probe, arguments = RECORD.search(line).groups()
            values = {name: int(value, 16) for name, value in re.findall(r"(\w+)=(\w+)", arguments)}
            getattr(self, f"_on_{probe}")(int(task), int(cpu), int(tsc), **values)
            times.append(int(tsc))
        self.begin, self.end = min(times), max(times)

    def _on_creating(self, task, cpu, tsc, mm):
        self._creating[task] = mm

    def _on_created(self, task, cpu, tsc, root, ram, patching):
        self._patching_mm = patching
        self.spaces.append(Space(root=root - ram, created=tsc))
        self._by_mm[self._creating.pop(task)] = self.spaces[-1]

    # The kernel also calls this when the CPU has the space already, as on waking from idle.
    def _on_loaded(self, task, cpu, tsc, mm):
        self.text_patches += mm == self._patching_mm
        space = self._by_mm.get(mm)
        is_switch = space and space is not self._loaded.get(cpu)
        if is_switch and tsc > space.emptied:
            space.late_switches += 1
        elif is_switch:
            space.first_loaded = min(space.first_loaded, tsc)
            space.switches += 1
            space.cpus.add(cpu)
        self._loaded[cpu] = space

    def _on_emptied(self, task, cpu, tsc, mm):
        if mm in self._by_mm:
            self._by_mm[mm].emptied = tsc

    def _on_freed(self, task, cpu, tsc, mm):
        if mm in self._by_mm:
            self._by_mm.pop(mm).freed = tsc


def _read(machine):
    profile = sh(machine, f"cat {TRACING}/kprobe_profile")
    misses = [int(line.split()[-1]) for line in profile.splitlines()]
    assert misses[: len(PROBES)] == [0] * len(PROBES), profile
    return Trace(machine.read_file(f"{TRACING}/trace", timeout=PATIENCE).decode())


def trace_of_boot(machine):
    """Comes first, on a machine that has `KERNEL_ARGUMENTS`."""
    sh(machine, f"mount -t tracefs nodev {TRACING}; echo 0 > {TRACING}/tracing_on")
    return _read(machine)


def trace_of(machine, script):
    """Returns the trace of a shell script, and its output. The shell itself is not in it."""
    switch = f"{TRACING}/tracing_on"
    output = sh(machine, f": > {TRACING}/trace; echo 1 > {switch}\n{script}\necho 0 > {switch}")
    return _read(machine), output

"""Measurements of the hypervisor's cost, and their targets. docs/performance.md gives the method.

Each takes a machine with one CPU, on which the TSC counts instructions exactly.
"""

import os
import re
from typing import NamedTuple
from unittest import mock

from tests.boot.guest import PROGRAMS, catch_up, cpu_flags, machine_with_programs, of_type, sh
from tests.boot.hardware import device
from underwatch import connect
from underwatch.linux import find_kernel

MAX_CPUID_TICKS = 100
MAX_EXITS_FOR_CALLS = 2_000
MAX_OVERHEAD = 0.01
MAX_DETECTION_OVERHEAD = 0.005
MAX_DISK_OVERHEAD = 0.01
MAX_TICKS_TO_MEDIATE = 5_000
MAX_CACHE_BYTES_A_PAGE = 16
MAX_RESERVED = 16 << 20
MAX_TICKS_TO_NAME = 10_000
MAX_TICKS_A_FILTERED_HIT = 2_000
MAX_GUARD_OVERHEAD = 0.01
MAX_CACHED_ATTACH_BYTES = 64_000
MAX_DUMP_SHARE = 0.3

SYSTEM_CALLS = 100_000
TICKS_AN_EXIT = 1_000
ARGUMENT_BYTES = 256


class Run(NamedTuple):
    ticks: int
    exits: int

    @property
    def modelled_ticks(self):
        return self.ticks + TICKS_AN_EXIT * self.exits


def machine_to_measure(**options):
    """A 1 GiB guest with the smallest pool, on a real serial port, whose every load is an exit."""
    return machine_with_programs(cpus=1, memory=1024, pool=4, baud=115_200, **options)


def cpuid_ticks(machine, leaf=0):
    return int(sh(machine, f"{PROGRAMS}/costs cpuid {leaf}"))


def kvm_cpuid_ticks(native_machine, leaf=0):
    return int(sh(native_machine, f"modprobe kvm-intel; {PROGRAMS}/kvm-cpuid {leaf}"))


def between_marks(machine, name, last="end"):
    catch_up(machine)
    marks = {mark.text: mark for mark in of_type(machine.events, "mark")}
    begin, end = marks[f"{name} begin"], marks[f"{name} {last}"]
    return Run(end.tsc - begin.tsc, end.exits - begin.exits)


def exits_for_system_calls(machine):
    assert "pti" in cpu_flags(machine)
    sh(machine, f"{PROGRAMS}/costs calls {SYSTEM_CALLS}")
    return between_marks(machine, "calls").exits


def reserved_bytes(machine):
    """The hypervisor's own figure, once the guest's map of its memory has borne it out."""
    boot = machine.wait_for("boot")
    base = int(boot.reserved_base, 16)
    ranges = re.findall(r"^(\w+)-(\w+) : Reserved$", sh(machine, "cat /proc/iomem"), re.MULTILINE)
    assert any(
        int(first, 16) <= base and base + boot.reserved - 1 <= int(last, 16)
        for first, last in ranges
    )
    return boot.reserved


def bytes_withheld(machine):
    """What the guest may not use of the addresses between 1 MiB and the end of its RAM."""
    ranges = re.findall(r"^(\w+)-(\w+) : System RAM$", sh(machine, "cat /proc/iomem"), re.MULTILINE)
    ram = [(int(first, 16), int(last, 16) + 1) for first, last in ranges][1:]
    return ram[-1][1] - ram[0][0] - sum(end - first for first, end in ram)


def run_without_idling(machine, command, *, native):
    """The CPU must never idle: then all ticks that pass are busy ones, also natively."""
    idle = "cut -d ' ' -f 2 /proc/uptime"
    before, ticks, after = sh(machine, f"{idle}; {PROGRAMS}/costs run {command}; {idle}").split()
    assert before == after, f"the CPU idled from {before} s to {after} s"
    return Run(int(ticks), 0 if native else between_marks(machine, "run").exits)


def run_between_marks(machine, command, last="end"):
    """Its ticks include any wait for the emulated disk, which moves 1 GB a second."""
    sh(machine, f"{PROGRAMS}/costs run {command}")
    return between_marks(machine, "run", last)


def ticks_to_name_an_exec(machine, *, count=1000, spins=0):
    """All that `names` adds, the sending of its events too. `spins` gives a slow link the time."""

    def chain():
        # By the end of the sleep, the hypervisor has stopped polling for more orders.
        sh(machine, f"sync; sleep 2; /usr/bin/costs execs {count} {spins}")
        return between_marks(machine, "execs")

    sh(machine, f"cp {PROGRAMS}/costs /usr/bin; /usr/bin/costs execs 10 0")
    without = chain()
    machine.enable("names")
    named = chain()
    machine.disable("names", "probes")
    execs = [event for event in of_type(machine.events, "process.exec") if event.name == "costs"]
    sizes = [sum(len(argument) + 1 for argument in event.argv) for event in execs]
    assert sizes.count(ARGUMENT_BYTES) == count
    return (named.modelled_ticks - without.modelled_ticks) / count


def ticks_for_a_filtered_hit(machine, count=20_000):
    """Of a probe on `getpid` whose filter, by process, passes nothing."""

    def calls():
        sh(machine, f"sleep 2; {PROGRAMS}/costs calls {count}")
        return between_marks(machine, "calls").modelled_ticks

    without = calls()
    with machine.probes() as probes:
        probe = probes.add("__x64_sys_getpid(arg0)", pid=2)
        probed, counts = calls(), probe.counts()
    assert (counts.hits >= count, counts.matches) == (True, 0)
    return (probed - without) / count


def ticks_for_a_read(machine):
    """Of 64 KiB, past the cache. The sleep outlasts the hypervisor's polling for orders."""
    mean, _ = sh(machine, f"sleep 2; {PROGRAMS}/read-cost {device(0)} 1000").split()
    return int(mean)


def link_bytes(machine, work):
    """In both directions, with the events that are sent meanwhile."""

    def total():
        status = machine.status()
        return status["bytes_sent"] + status["bytes_received"]

    before = total()
    work()
    return total() - before


def attach_bytes(machine, folder):
    """For a first attach, and then for a cached one that also arms `names` and lists processes."""
    with mock.patch.dict(os.environ, UNDERWATCH_PROFILES=str(folder)):
        first = link_bytes(machine, lambda: find_kernel(machine, use_hint=False))
        for verified_in_this_boot in folder.glob("*.boot"):
            verified_in_this_boot.unlink()
        with connect(machine.socket) as guest:
            return first, link_bytes(machine, lambda: guest.ps(names=True))

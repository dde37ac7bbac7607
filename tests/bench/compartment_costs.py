"""What compartments cost, and the targets. Each function takes a machine with one CPU."""

import re
import statistics

from tests.bench import costs
from tests.boot.guest import sh

MAX_START_SECONDS = 0.05
MAX_BYTES = 1_000_000
MAX_OVERHEAD = 0.05
CROWD = 100


def seconds_to_start(machine, until="inside", starts=5):
    """The median, modelled, from `uw box run` to its command, or to the `end` of the stop after."""
    command = "uw box run timed -- uw mark 'run inside'"
    sh(machine, "uw box create timed")
    runs = []
    for _ in range(starts):
        sh(machine, "sync; sleep 2")
        runs.append(costs.run_between_marks(machine, command, until).modelled_ticks)
    sh(machine, "uw box delete timed")
    return statistics.median(runs) / machine.wait_for("boot").tsc_hz


def _free_bytes(machine):
    """With the pages that each CPU keeps at hand, which MemFree leaves out."""
    figures = sh(machine, "sync; sleep 5; cat /proc/meminfo /proc/zoneinfo")
    at_hand = sum(map(int, re.findall(r"^\s+count:\s+(\d+)", figures, re.MULTILINE)))
    return 1024 * int(re.search(r"MemFree:\s+(\d+)", figures)[1]) + 4096 * at_hand


def bytes_for_each(machine, count=CROWD):
    """Of so many that run at once, each with a process. Returns that, and how many ran."""
    each = f"for number in $(seq {count}); do uw box {{}}; done"
    sh(machine, each.format("create c$number"))
    before = _free_bytes(machine)
    sh(machine, each.format("run c$number -- sh -c 'sleep 9999 >/dev/null 2>&1 &'"))
    used = before - _free_bytes(machine)
    running = {row.get("compartment") for row in machine.ps(names=True) if row["name"] == "sleep"}
    sh(machine, each.format("delete c$number"))
    return used / count, len(running - {None})

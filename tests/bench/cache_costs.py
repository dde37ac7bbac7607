"""What `cache` costs, against the same machine with it off. docs/performance.md has the method."""

import re

from tests.bench.costs import run_between_marks
from tests.boot.guest import sh
from tests.boot.hardware import device

PAGE = 4096
DBENCH = "dbench -t 6 -D /tmp -c /usr/share/dbench/client.txt 4 > /tmp/result"
WORKLOADS = {
    "dbench": f"sh -c '{DBENCH}'",
    "allocation": "pages allocate - 32 1",
    "reading": "pages read /tmp/file 32 1",
    "overwriting": "pages write /tmp/file 32 1",
}


def bytes_a_page(machine):
    """Once every frame has been in the cache."""
    pages = sum(map(len, machine.memory_map())) // PAGE
    before = machine.status()["pool_used"]
    machine.enable("cache")
    sh(machine, f"pages read {device(0, 3)} 300 0")
    return (machine.status()["pool_used"] - before) / pages


def _cost(machine, name):
    """Dbench runs for a fixed time, so its cost is that of one operation."""
    workload = WORKLOADS[name]
    warm_up = "true" if name == "dbench" else workload
    sh(machine, f"sync; echo 3 > /proc/sys/vm/drop_caches; {warm_up}; sleep 2")
    run = run_between_marks(machine, workload)
    if name != "dbench":
        return run.modelled_ticks
    counts = re.findall(r"^ [A-Za-z]+ +(\d+) ", sh(machine, "cat /tmp/result"), re.MULTILINE)
    return run.modelled_ticks / sum(map(int, counts))


def overheads(machine):
    sh(machine, f"{WORKLOADS['overwriting']}; mkswap {device(1)}; swapon {device(1)}")
    shares = {}
    for name in WORKLOADS:
        machine.disable("cache")
        without = _cost(machine, name)
        machine.enable("cache")
        shares[name] = _cost(machine, name) / without - 1
    sh(machine, f"swapoff {device(1)}")
    return shares

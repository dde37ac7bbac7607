"""What mediation adds to a direct read of 64 KiB from NVMe, by QEMU's count of instructions.

One guest reads from two controllers. The second has a single I/O queue, and so is left to it. What
the hypervisor costs in any case, such as the exit that ends an interrupt, is the same for both.

Each has two namespaces. Instructions are counted on a slow one, where the reader always goes to
sleep, however fast the host is. Exits are counted on a fast one, where few timers come in between.
"""

from typing import NamedTuple

from tests.bench import costs
from tests.boot.guest import PROGRAMS, of_type, sh

MAX_INSTRUCTIONS = 5_000
MAX_EXITS = 3
READS = 1_000
LATENCIES_NS = (2_000_000, 0)
BLANK = "driver=null-co,read-zeroes=on"


class Read(NamedTuple):
    instructions: int
    exits: float


def _cost_of_a_read(machine, controller):
    slow, fast = (f"{PROGRAMS}/read-cost /dev/nvme{controller}n{n}" for n in (1, 2))
    # The sleep outlasts the hypervisor's polling for orders. The median read meets no timer.
    _, median = sh(machine, f"sync; sleep 1; {slow} {READS}").split()
    few, many = (costs.run_between_marks(machine, f"{fast} {n}") for n in (1, 1 + READS))
    return Read(int(median), (many.exits - few.exits) / READS)


def measure() -> tuple[Read, Read]:
    """Without mediation, and with it."""
    arguments = []
    for name, slot, more in (("mediated", 5, ""), ("bare", 6, ",max_ioqpairs=1")):
        arguments += ["-device", f"nvme,addr={slot},id={name},serial={name}{more}"]
        for latency in LATENCIES_NS:
            drive = f"{name}-{latency}"
            arguments += ["-drive", f"{BLANK},latency-ns={latency},if=none,id={drive}"]
            arguments += ["-device", f"nvme-ns,bus={name},drive={drive}"]
    options = {"emulator": "qemu", "controller": "nvme", "accel": "icount", "timeout": None}
    with costs.machine_to_measure(
        disable="processes", qemu_arguments=arguments, **options
    ) as machine:
        bare, mediated = (_cost_of_a_read(machine, controller) for controller in (2, 1))
        machine.enable("disk")
        sh(machine, "for n in 1 2; do dd if=/dev/nvme${n}n1 of=/dev/null skip=4096 count=1; done")
        machine.wait_for("alert", kind="unsupported")
        machine.wait_for("disk.io", device=1)
        assert {event.device for event in of_type(machine.events, "disk.io")} <= {0, 1, 2}
    return bare, mediated

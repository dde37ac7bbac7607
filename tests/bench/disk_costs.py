"""What mediation adds to a direct read of 64 KiB from NVMe, by QEMU's count of instructions.

One guest reads from two controllers. The second has a single I/O queue, and so is left to it. What
the hypervisor costs in any case, such as the exit that ends an interrupt, is the same for both.
"""

from pathlib import Path
from typing import NamedTuple

from tests.bench import costs
from tests.boot.guest import PROGRAMS, of_type, sh

MAX_INSTRUCTIONS = 5_000
MAX_EXITS = 3
READS = 1_000


class Read(NamedTuple):
    instructions: int
    exits: float


def _cost_of_a_read(machine, path):
    reader = f"{PROGRAMS}/read-cost {path}"
    # The sleep outlasts the hypervisor's polling for orders.
    instructions = int(sh(machine, f"sync; sleep 1; {reader} {READS}"))
    few, many = (costs.run_between_marks(machine, f"{reader} {n}") for n in (1, 1 + READS))
    return Read(instructions, (many.exits - few.exits) / READS)


def measure(folder: Path) -> tuple[Read, Read]:
    """Without mediation, and with it."""
    arguments = []
    for name, slot, more in (("mediated", 5, ""), ("bare", 6, ",max_ioqpairs=1")):
        with (image := folder / name).open("wb") as file:
            file.truncate(2 * READS << 16)
        arguments += ["-drive", f"file={image},format=raw,if=none,id={name}"]
        arguments += ["-device", f"nvme,addr={slot},drive={name},serial={name}{more}"]
    options = {"emulator": "qemu", "controller": "nvme", "accel": "icount", "timeout": None}
    with costs.machine_to_measure(
        disable="processes", qemu_arguments=arguments, **options
    ) as machine:
        bare, mediated = (_cost_of_a_read(machine, f"/dev/nvme{n}n1") for n in (2, 1))
        machine.enable("disk")
        sh(machine, "for n in 1 2; do dd if=/dev/nvme${n}n1 of=/dev/null skip=4096 count=1; done")
        machine.wait_for("alert", kind="unsupported")
        machine.wait_for("disk.io", device=1)
        assert {event.device for event in of_type(machine.events, "disk.io")} <= {0, 1}
    return bare, mediated

"""What checkpoints and rollbacks cost, in modelled ticks. docs/performance.md gives the method."""

from typing import NamedTuple

from tests.bench.costs import TICKS_AN_EXIT
from tests.boot.efi_guest import TSC_HZ
from tests.boot.guest import sh

MAX_CHECKPOINT_TICKS = 500_000
MAX_TICKS_A_PAGE = 2_000
MAX_INTERVAL_OVERHEAD = 0.05


class Costs(NamedTuple):
    checkpoint: int
    nested: int  # Taken when the guest has written all over its RAM.
    large_rollback: int  # For each page, as is the next.
    small_rollback: int


def _held_for(machine, operation):
    """All the time that the guest stood still, and the exit that took each CPU out of it."""
    before = machine.status()["paused_time"]
    result = operation()
    seconds = machine.status()["paused_time"] - before
    return round(seconds * TSC_HZ) + TICKS_AN_EXIT * machine.info.cpus, result


def _rollback_a_page(machine, script):
    sh(machine, script)
    ticks, undone = _held_for(machine, machine.rollback)
    return ticks // undone.pages


def measure(machine, dirty_mib):
    machine.enable("checkpoints")
    first, checkpoint = _held_for(machine, machine.checkpoint)
    with checkpoint:
        small = _rollback_a_page(machine, "true")
        dirty = f"pages allocate - {dirty_mib} 0"
        sh(machine, dirty)
        nested, _ = _held_for(machine, machine.checkpoint)
        machine.rollback(end=True)
        machine.rollback()
        return Costs(first, nested, _rollback_a_page(machine, dirty), small)

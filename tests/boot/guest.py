"""The programs of tests/programs in the default guest, and ways to ask that guest things."""

import itertools
from pathlib import Path

from underwatch import Machine

BUILD = Path(__file__).parents[2] / "build"
PROGRAMS = "/usr/local/bin"
COMPILER = ["gcc", "make", "libc6-dev"]
FIXED_ADDRESS = 0x1_0000_0000  # Of map_at_fixed_address in tests/programs/guest.h.
PATIENCE = 800  # Wall seconds.

_serial = itertools.count()


def machine_with_programs(*, copy=(), **options):
    return Machine(copy=[(BUILD / "programs", PROGRAMS), *copy], **options)


def sh(machine, script):
    return machine.exec(["sh", "-ec", script], check=True, timeout=PATIENCE).text


def catch_up(machine):
    """Makes a mark and returns it, by which time all that came before it has crossed the link."""
    text = f"caught up {next(_serial)}"
    machine.exec(["uw", "mark", text], check=True, timeout=PATIENCE)
    return machine.wait_for("mark", text=text, timeout=PATIENCE)


def cpu_flags(machine):
    return set(sh(machine, "grep -m 1 ^flags /proc/cpuinfo").split())


def of_type(events, *types):
    return [event for event in events if event.type in types]


def news_from(machine):
    """Gives the events of a type, or of any, and with these fields, since it was last asked."""
    last = catch_up(machine)

    def since(type=None, **fields):
        nonlocal last
        start, last = last, catch_up(machine)
        wanted = {**({"type": type} if type else {}), "boot": start.boot, **fields}.items()
        return [e for e in machine.events if wanted <= e.items() and start.seq < e.seq < last.seq]

    return since

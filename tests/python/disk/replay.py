"""Puts recorded reads through the hypervisor's own scheduler, against a disk that seeks."""

import subprocess
from collections import defaultdict

from tests.python.log.encoder import ROOT


def seconds_for(reads, way):
    """Each read is a space, a sector, a size and the seconds until that space's next."""
    lines = "".join(
        f"{space} {sector} {size} {round(think * 1e9)}\n" for space, sector, size, think in reads
    )
    result = subprocess.run(
        [ROOT / "build/tests/replay", way],
        input=lines,
        text=True,
        capture_output=True,
        check=True,
        timeout=60,
    )
    return int(result.stdout) / 1e9


def throughput(events, way):
    """In bytes a second, for `disk.io` events."""
    by_space, reads = defaultdict(list), []
    for event in sorted(events, key=lambda event: event.time - event.age):
        by_space[event.space].append(event)
    for space, own in by_space.items():
        for event, following in zip(own, own[1:] + own[-1:], strict=True):
            gap = (following.time - following.age) - (event.time - event.age + event.duration)
            reads.append((space, event.sector, event.sectors, max(gap, 1e-6)))
    return sum(read[2] for read in reads) * 512 / seconds_for(reads, way)

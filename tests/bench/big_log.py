"""A made-up log of any size: `python -m tests.bench.big_log COUNT FILE`.

It is what a build machine would send with `names`, `disk`, `cache` and `--trace files`.
"""

import random
import sys
from pathlib import Path

from underwatch.log.notes import CLOCK, START, Note
from underwatch.log.schema import schema
from underwatch.log.wire import number, seal

BOOT_ID = 0x0123456789ABCDEE
EPOCH = 1_767_225_600
SECOND = 1_000_000
CLOCK_INTERVAL = 20_000
SERVICES = "processes,names,disk,cache,probes,checkpoints"
PROGRAMS = ("cc1", "as", "gcc", "sh", "sed", "ld", "rm", "python3")
REASONS = ("cpuid", "msr", "port", "cr3", "memory", "step", "timer", "halt", "wake", "breakpoint")
VITAL = ("boot", "heartbeat", "alert", "lost", "checkpoint", "rollback", "commit")


def encoded(*values):
    """Numbers and texts, as the fields of an event."""
    parts = [value.encode() if isinstance(value, str) else value for value in values]
    return b"".join(
        number(len(part)) + part if isinstance(part, bytes) else number(part) for part in parts
    )


class Recording:
    def __init__(self, file, machine="builder"):
        self._file = file
        self._ids = {event_type.name: key for key, event_type in schema().types.items()}
        self._identity = encoded(schema().version, BOOT_ID, EPOCH, 0, machine)
        self._tag = (BOOT_ID ^ BOOT_ID >> 16 ^ BOOT_ID >> 32 ^ BOOT_ID >> 48) & 0xFFFF
        self._clock = -CLOCK_INTERVAL
        self.seq = self.time = 0
        file.write(Note(START, {"recorder": "big_log"}).encode())
        sizes = (2, 200_000_000, SERVICES, 0x7E000000, 8 << 20, 4 << 20, 921_600, 0, EPOCH)
        self.add("boot", "0.1.0", machine, bytes(32), bytes(32), *sizes, bytes(20), 1, 0)

    def add(self, name, *fields):
        if self.time - self._clock >= CLOCK_INTERVAL:
            self._clock = self.time
            self._file.write(Note(CLOCK, EPOCH * SECOND + self.time).encode())
        type_id = self._ids[name]
        form = 3 if name in VITAL else type_id if type_id <= 2 else 0
        body = number(self.seq % 2 * 4 + form) + self._tag.to_bytes(2, "little")
        body += number(self.seq) + number(self.time) + (b"" if 0 < form < 3 else number(type_id))
        self._file.write(seal(body + (self._identity if form == 3 else b"") + encoded(*fields)))
        self.seq += 1


def events(log, rng):
    """Yields the type and fields of each, and moves the log's time on."""
    space = second = 0
    while True:
        space += 2
        pid, program = 100 + space // 2 % 32_000, rng.choice(PROGRAMS)
        source = f"/src/module{rng.randrange(300)}/file{rng.randrange(40)}.c"
        roots = [rng.randrange(0x1000, 0x20000) for _ in range(2)]
        yield "process.start", space - 1, roots[0]
        yield "process.start", space, roots[1]
        yield "process.exit", space - 1, roots[0], rng.randrange(900), 1
        argv = "\0".join([program, "-O2", "-c", source, ""])
        parent = max(1, pid - rng.randrange(1, 20))
        exe = f"/usr/bin/{program}"
        yield "process.exec", space, pid, parent, 1000, exe, argv, program, space - 1, 0, 0, 0
        for _ in range(rng.randrange(4)):
            values = encoded("pid:d,comm:s,path:p,access:none|read|write", 4, 1, pid)
            yield "probe.hit", "file.open", values + encoded(2, program, 2, source, 1, 1)
        for _ in range(rng.randrange(5)):
            sector, pages, op = 8 * rng.randrange(200_000), rng.randrange(1, 9), rng.randrange(2)
            yield "disk.io", 0, op, sector, 8 * pages, space, 0, 900, rng.randrange(900), 0, 0, 0
            yield "cache.promote", 0, sector, pages, op
            yield "cache.evict", 0, 8 * rng.randrange(200_000), pages, rng.randrange(4)
        yield "process.exit", space, roots[1], rng.randrange(30_000), rng.randrange(1, 30)
        while second < log.time // SECOND:
            second += 1
            yield from periodic(second, log)


def periodic(second, log):
    yield "heartbeat", 9 * log.seq, 1
    if second % 10 == 0:
        counts = [value for reason in REASONS for value in (reason, log.seq * 9 // len(REASONS))]
        yield "stats", len(REASONS), *counts, 2 << 20, 4 << 20, 40 * log.seq
    if second % 60 == 0:
        yield "mark", f"minute {second // 60}", 200 * log.time, 9 * log.seq
    if second % 500 == 100:
        yield "checkpoint", second // 500 + 1, 1, 0, 0, 9000, 0
        yield "alert", "guard", "refused to remove a guarded file", 0, b""
    if second % 500 == 130:
        for name, depth in (("rollback", 1), ("commit", 0)):
            yield name, second // 500 + 1, depth, 4000, 800, 4_000_000


def write(path, count, seed=0):
    rng = random.Random(seed)
    with Path(path).open("wb") as file:
        log = Recording(file)
        source = events(log, rng)
        while log.seq < count:
            log.time += rng.randrange(2000)
            log.add(*next(source))


if __name__ == "__main__":
    write(sys.argv[2], int(sys.argv[1]))

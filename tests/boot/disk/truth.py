"""What the guest's kernel evicted from the second disk, by its own trace, and how the log compares.

A page counts when reclaim takes it out of the page cache or the swap cache. The hypervisor can know
that only once the frame is used again, so it misses nothing until then. Linux 6.12 gives a page of
zeros a slot in swap but never writes it there, so that page is of no disk.
"""

import bisect
import itertools
import re
import statistics
import struct
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from tests.boot.guest import PATIENCE, catch_up, of_type, sh
from tests.boot.hardware import disk_number

TRACING = "/sys/kernel/tracing"
SECOND_DISK = disk_number(1)  # As the events number it.
PAGE, SECTORS_A_PAGE = 4096, 8
SIZE_OF_STRUCT_PAGE = 64
MINOR_BITS = 20  # Of a device's number in the kernel.
SWAP_OFFSET = (1 << 50) - 1

PROBES = {
    "reclaimed": "__filemap_remove_folio folio=%di:u64 shadow=%si:u64",
    "swapped": "__delete_from_swap_cache folio=%di:u64 entry=%si:u64 shadow=%dx:u64",
    "offered": "swap_writepage folio=%di:u64",
    "written": "__swap_writepage folio=%di:u64",
}
EVENTS = {
    "kprobes/reclaimed": "shadow != 0",
    "kprobes/swapped": "shadow != 0",
    "kprobes/offered": "0",
    "kprobes/written": "0",
    "filemap/mm_filemap_delete_from_page_cache": "0",
    "kmem/mm_page_alloc": "0",
    "ext4/ext4_ext_map_blocks_exit": "ret > 0",
    "ext4/ext4_ind_map_blocks_exit": "ret > 0",
}


@dataclass
class Eviction:
    time: float
    sector: int
    is_reused: bool = False
    seen_at: float | None = None


class Score(NamedTuple):
    evictions: int
    missed: float
    false: float
    median_lag: float
    causes: dict

    def __str__(self):
        causes = " ".join(f"{cause} {share:.0%}" for cause, share in self.causes.items())
        return (
            f"{self.evictions:6} evictions, {self.missed:6.2%} missed, {self.false:6.2%} false, "
            f"lag {self.median_lag:.2f} s; {causes}"
        )


class Trace:
    """Of a guest with one CPU."""

    def __init__(self, machine):
        self._machine, self._formats = machine, {}
        self._hertz = machine.wait_for("boot").tsc_hz  # A machine keeps only its latest events.
        script = [f"mount -t tracefs none {TRACING}; cd {TRACING}; echo 0 > tracing_on"]
        script += ["echo x86-tsc > trace_clock; echo 40000 > buffer_size_kb"]
        script += [f"echo 'p:{name} {probe}' >> kprobe_events" for name, probe in PROBES.items()]
        for name, rule in EVENTS.items():
            script += [f"echo '{rule}' > events/{name}/filter; echo 1 > events/{name}/enable"]
            script += [f"cat events/{name}/format"]
        for text in sh(machine, "\n".join(script)).split("name: ")[1:]:
            fields = re.findall(r"field:.* (\w+);\s+offset:(\d+);\s+size:(\d+)", text)
            places = {name: slice(int(at), int(at) + int(size)) for name, at, size in fields}
            self._formats[int(re.search(r"ID: (\d+)", text)[1])] = text.split()[0], places

    def start(self):
        """The hypervisor forgets what it knew, so both begin with nothing."""
        self._machine.disable("cache")
        self._machine.enable("cache")
        sh(self._machine, f"cd {TRACING}; echo > trace; echo 1 > tracing_on")
        self._begin = catch_up(self._machine)
        self._events = self._machine.follow(PATIENCE, past=False)

    def finish(self, partition, swap, journal):
        """`journal` has the blocks of that of the file system on `partition`."""
        machine = self._machine
        sh(machine, f"sync; sleep 85; echo 0 > {TRACING}/tracing_on")  # Doubts take 80 s.
        end = catch_up(machine)
        assert "overrun: 0" in sh(machine, f"grep ^overrun {TRACING}/per_cpu/cpu0/stats")
        sh(machine, f"pages trace {TRACING}/per_cpu/cpu0/trace_pipe_raw 0 0 > /tmp/trace")
        records = (
            (end.time + (tsc - end.tsc) / self._hertz, *rest)
            for tsc, *rest in self._records(machine.read_file("/tmp/trace"))
        )
        events = list(itertools.takewhile(lambda event: event != end, self._events))
        assert events[0].seq <= self._begin.seq + 10, "more events came than a machine keeps"
        assert not of_type(events, "lost", "alert")
        major, minor = sh(machine, f"stat -Lc '%t %T' {partition.path}").split()
        device = int(major, 16) << MINOR_BITS | int(minor, 16)
        return Comparison(_evictions(records, device, partition, swap, set(journal)), events)

    def _records(self, data):
        """See include/linux/ring_buffer.h."""
        for page in range(0, len(data), PAGE):
            tsc, size = struct.unpack_from("<QI", data, page)
            at, end = page + 16, page + 16 + size % (1 << 20)
            while at < end:
                head, word = struct.unpack_from("<II", data, at)
                kind, length = head % 32, 4 * (head % 32)
                if kind == 30:
                    tsc, length = tsc + (word << 27), 4
                elif kind == 31:
                    tsc, length = word << 27, 4
                elif kind in (0, 29):
                    length = word
                tsc += 0 if kind == 29 else head >> 5
                if 0 < kind < 29:
                    body = data[at + 4 : at + 4 + length]
                    name, places = self._formats[int.from_bytes(body[:2], "little")]
                    yield (
                        tsc,
                        name,
                        {
                            key: int.from_bytes(body[place], "little")
                            for key, place in places.items()
                        },
                    )
                at += 4 + length


def _evictions(records, device, partition, swap, journal):
    blocks, by_frame, found = {}, {}, []
    was_written, is_on_disk = {}, {}  # By frame, and by sector of swap.
    records, reclaimed = list(records), None
    first_struct_page = next(
        before["folio"] - fields["pfn"] * SIZE_OF_STRUCT_PAGE
        for (_, probe, before), (_, name, fields) in itertools.pairwise(records)
        if (probe, name) == ("reclaimed", "mm_filemap_delete_from_page_cache")
    )

    def frame_of(folio):
        return (folio - first_struct_page) // SIZE_OF_STRUCT_PAGE

    for time, name, fields in records:
        frame = sector = block = None
        if name == "mm_page_alloc":
            for each in range(fields["pfn"], fields["pfn"] + (1 << fields["order"])):
                if eviction := by_frame.pop(each, None):
                    eviction.is_reused = True
                was_written.pop(each, None)
        elif name.endswith("map_blocks_exit") and fields["dev"] == device:
            for at in range(fields["len"]):
                blocks[fields["ino"], fields["lblk"] + at] = fields["pblk"] + at
        elif name == "reclaimed":
            reclaimed = fields["folio"]
        elif name == "mm_filemap_delete_from_page_cache" and reclaimed:
            frame, reclaimed = fields["pfn"], None
            if fields["s_dev"] == device:
                block = blocks.get((fields["i_ino"], fields["index"]))
            elif fields["i_ino"] == device and fields["index"] not in journal:
                block = fields["index"]  # The file system's own blocks.
        elif name in ("offered", "written"):
            was_written[frame_of(fields["folio"])] = name == "written"
        elif name == "swapped":
            frame = frame_of(fields["folio"])
            slot = swap.start + (fields["entry"] & SWAP_OFFSET) * SECTORS_A_PAGE
            is_on_disk[slot] = was_written.get(frame, is_on_disk.get(slot, True))
            sector = slot if is_on_disk[slot] else None
        if block is not None:
            sector = partition.start + block * SECTORS_A_PAGE
        if sector is not None:
            found.append(Eviction(time, sector))
            by_frame[frame] = found[-1]
    return found


def pages_of(events, type):
    for event in of_type(events, type):
        if event.device == SECOND_DISK:
            for page in range(event.pages):
                yield event, event.sector + page * SECTORS_A_PAGE


class Comparison:
    """Pairs each logged eviction with the latest true one of the same sector that is still free."""

    def __init__(self, truth, events):
        self.truth, self.events, self.logged = truth, events, []
        free = defaultdict(list)
        for eviction in truth:
            free[eviction.sector].append(eviction)
        for event, sector in pages_of(events, "cache.evict"):
            at = bisect.bisect(free[sector], event.time, key=lambda eviction: eviction.time)
            if at:
                free[sector].pop(at - 1).seen_at = event.time
            self.logged.append((event, bool(at)))

    def score(self, name):
        """From the mark of that name until the next."""
        marks = of_type(self.events, "mark")
        at = [mark.text for mark in marks].index(name)
        begin, end = marks[at].time, marks[at + 1].time if marks[at + 1 :] else float("inf")
        truth = [
            each
            for each in self.truth
            if begin <= each.time < end and (each.is_reused or each.seen_at)
        ]
        logged = [(event, is_true) for event, is_true in self.logged if begin <= event.time < end]
        lags = [each.seen_at - each.time for each in truth if each.seen_at]
        causes = [event.cause for event, _ in logged]
        return Score(
            len(truth),
            1 - len(lags) / len(truth),
            sum(not is_true for _, is_true in logged) / len(logged),
            statistics.median(lags),
            {cause: causes.count(cause) / len(causes) for cause in sorted(set(causes))},
        )

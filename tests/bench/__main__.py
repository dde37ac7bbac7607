"""`make bench`: measures the hypervisor's cost beside the bare machine's and KVM's.

Arguments name the parts to measure, if not all.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.table import Table

from tests.bench import (
    analysis_costs,
    cache_costs,
    checkpoint_costs,
    compartment_costs,
    costs,
    network_costs,
    scaling_costs,
    worst_costs,
)
from tests.boot.guest import BUILD, COMPILER, machine_with_programs, sh

MIB = 1 << 20
BOOT_AIM = 20  # Seconds. They depend on the host, so missing this is no failure.
RESULTS = BUILD / "bench.json"

SPINS_AT_115200 = 4_000_000  # Of two ticks each: 40 ms, in which the link carries an exec's events.

# Those that glibc and Linux ask most, and those that the hypervisor edits.
CPUID_LEAVES = (0, 1, 2, 4, 7, 0xD, 0x4000_0000, 0x8000_0001)

# Of Mbed TLS, whose sources the build has pinned, so that the work is the same each time.
OBJECTS = "asn1parse.o base64.o chacha20.o md5.o pem.o poly1305.o"
MAKE = "make -s -B -j2 -f /dev/null -C /tmp/mbedtls/library CFLAGS='-O2 -I../include'"
FOR_COMPILING = {"package": COMPILER, "copy": [(BUILD / "mbedtls", "/mbedtls")]}

# Brings every file that the compile reads or writes into memory, so that it waits for no disk.
PREPARE = f"""
mount -o remount,noatime /; mount -t tmpfs tmp /tmp; cp -r /mbedtls /tmp
{MAKE} version.o
mapped() {{ /lib64/ld-linux-x86-64.so.2 --list $1 | grep -o '/[^ ]*'; echo $1; }}
cat $(mapped $(gcc -print-prog-name=cc1)) $(mapped /usr/bin/as) /usr/bin/gcc >/dev/null
find /usr/include /usr/lib/gcc -name '*.h' -exec cat {{}} + >/dev/null
sync; sleep 60
"""


class Row(NamedTuple):
    name: str
    underwatch: float | None
    native: float | None = None
    kvm: float | None = None
    target: float | None = None

    @property
    def missed(self):
        return self.target is not None and self.underwatch > self.target


def boot_seconds(**options):
    start = time.monotonic()
    with machine_with_programs(cpus=2, **options) as machine:
        machine.exec(["true"], check=True)
        return time.monotonic() - start


def compile_cost(machine, *, native):
    sh(machine, PREPARE)
    return costs.run_without_idling(machine, f"{MAKE} {OBJECTS}", native=native)


def compile_again(machine):
    sh(machine, "sleep 2")  # Until the hypervisor has stopped polling for more orders.
    return costs.run_without_idling(machine, f"{MAKE} {OBJECTS}", native=False)


def ticks_to_name():
    with machine_with_programs() as machine:
        return costs.ticks_to_name_an_exec(machine, count=2000)


def measure_inspection(say):
    say("attaching and dumping")
    with tempfile.TemporaryDirectory() as folder, machine_with_programs(memory=256) as machine:
        first, cached = costs.attach_bytes(machine, Path(folder, "profiles"))
        machine.disable("names")
        dumped = costs.link_bytes(machine, lambda: machine.dump(Path(folder, "core")))
    say("names")
    naming = statistics.median(ticks_to_name() for _ in range(3))
    with machine_with_programs(baud=115_200) as machine:
        slow_naming = costs.ticks_to_name_an_exec(machine, count=100, spins=SPINS_AT_115200)
    return [
        Row("First attach, link kB", first / 1000),
        Row("Cached attach, link kB", cached / 1000, target=costs.MAX_CACHED_ATTACH_BYTES / 1000),
        Row(
            "Dump of 256 MiB, link bytes in %",
            100 * dumped / (256 * MIB),
            target=100 * costs.MAX_DUMP_SHARE,
        ),
        Row("Naming an exec, modelled ticks", round(naming), target=costs.MAX_TICKS_TO_NAME),
        Row("The same at 115200 baud", round(slow_naming)),
    ]


def sized(file, size):
    file.truncate(size)
    return file.name


def measure_cache(say):
    say("the cache")
    with (
        tempfile.NamedTemporaryFile() as swap,
        machine_with_programs(memory=256, package="dbench", disk=sized(swap, 128 * MIB)) as machine,
    ):
        size = cache_costs.bytes_a_page(machine)
        roomy = cache_costs.overheads(machine)
        sh(machine, "echo 3 > /proc/sys/vm/drop_caches; pages balloon - 16 1")
        thrashing = cache_costs.overheads(machine)
    return [
        *(Row(f"`cache` in %: {name}, with room", 100 * share) for name, share in roomy.items()),
        *(
            Row(f"`cache` in %: {name}, thrashing", 100 * share)
            for name, share in thrashing.items()
        ),
        Row("`cache`, bytes a guest page", size, target=costs.MAX_CACHE_BYTES_A_PAGE),
    ]


def measure_checkpoints(say):
    rows = []
    for memory in (256, 2560):
        say(f"checkpoints at {memory} MiB")
        with machine_with_programs(memory=memory) as machine:
            found = checkpoint_costs.measure(machine, dirty_mib=memory // 2)
        whole, each = checkpoint_costs.MAX_CHECKPOINT_TICKS, checkpoint_costs.MAX_TICKS_A_PAGE
        rows += [
            Row(f"Checkpoint at {memory} MiB, modelled ticks", found.checkpoint, target=whole),
            Row("A second, with half of RAM written", found.nested, target=whole),
            Row("Rollback of half of RAM, ticks a page", found.large_rollback, target=each),
            Row("Rollback of `true`, ticks a page", found.small_rollback, target=each),
        ]
    say("a compile in an interval")
    with machine_with_programs(memory=1024, **FOR_COMPILING) as machine:
        outside = compile_cost(machine, native=False)
        with machine.checkpoint():
            inside = compile_again(machine)
    overhead, most = (
        inside.modelled_ticks / outside.modelled_ticks - 1,
        checkpoint_costs.MAX_INTERVAL_OVERHEAD,
    )
    return [*rows, Row("Compile in an interval, slower in %", 100 * overhead, target=100 * most)]


def measure_tracking(say):
    say("the bare machine, and KVM in it")
    with costs.machine_to_measure(native=True, **FOR_COMPILING) as machine:
        bare_cpuid = [costs.cpuid_ticks(machine, leaf) for leaf in CPUID_LEAVES]
        bare_withheld = costs.bytes_withheld(machine)
        bare = compile_cost(machine, native=True)
        bare_read = costs.ticks_for_a_read(machine)
        kvm_cpuid = [costs.kvm_cpuid_ticks(machine, leaf) for leaf in CPUID_LEAVES]
    say("Underwatch")
    with costs.machine_to_measure(**FOR_COMPILING) as machine:
        cpuid = [costs.cpuid_ticks(machine, leaf) for leaf in CPUID_LEAVES]
        exits = costs.exits_for_system_calls(machine)
        reserved, withheld = costs.reserved_bytes(machine), costs.bytes_withheld(machine)
        watched = compile_cost(machine, native=False)
        read = costs.ticks_for_a_read(machine)
        machine.enable("disk")
        with_disk = compile_again(machine)
        machine.disable("disk")
        machine.enable("cache")
        with_cache = compile_again(machine)
        machine.disable("cache")
        machine.enable("hidden")
        detecting = compile_again(machine)
    say("probes")
    with costs.machine_to_measure(**FOR_COMPILING) as machine:
        machine.guard(read_only=["/etc/passwd", "/usr"])
        guarded = compile_cost(machine, native=False)
        filtered = costs.ticks_for_a_filtered_hit(machine)
    say("boots")
    boot, bare_boot = boot_seconds(), boot_seconds(native=True)

    overhead = watched.modelled_ticks / bare.modelled_ticks - 1
    return [
        Row(
            "CPUID leaf 0, instructions",
            cpuid[0],
            bare_cpuid[0],
            kvm_cpuid[0],
            costs.MAX_CPUID_TICKS,
        ),
        Row("CPUID's slowest leaf, instructions", max(cpuid), max(bare_cpuid), max(kvm_cpuid)),
        Row(
            f"Exits for {costs.SYSTEM_CALLS:,} system calls",
            exits,
            target=costs.MAX_EXITS_FOR_CALLS,
        ),
        Row("Compile, million busy ticks", watched.ticks / 1e6, bare.ticks / 1e6),
        Row("Compile, exits", watched.exits, bare.exits),
        Row("Compile, modelled overhead in %", 100 * overhead, target=100 * costs.MAX_OVERHEAD),
        Row(
            "The same with `hidden`",
            100 * (detecting.modelled_ticks / bare.modelled_ticks - 1),
            target=100 * costs.MAX_DETECTION_OVERHEAD,
        ),
        Row(
            "The same with `disk`",
            100 * (with_disk.modelled_ticks / bare.modelled_ticks - 1),
            target=100 * costs.MAX_DISK_OVERHEAD,
        ),
        Row("The same with `cache`", 100 * (with_cache.modelled_ticks / bare.modelled_ticks - 1)),
        Row(
            "The same with a file guard",
            100 * (guarded.modelled_ticks / bare.modelled_ticks - 1),
            target=100 * costs.MAX_GUARD_OVERHEAD,
        ),
        Row(
            "A filtered hit, modelled ticks", round(filtered), target=costs.MAX_TICKS_A_FILTERED_HIT
        ),
        Row("A 64 KiB read, instructions", read, bare_read),
        Row("Of which for mediation", read - bare_read, target=costs.MAX_TICKS_TO_MEDIATE),
        Row("MiB reserved", reserved / MIB, target=costs.MAX_RESERVED / MIB),
        Row(
            "MiB that Linux sees gone",
            (withheld - bare_withheld) / MIB,
            target=costs.MAX_RESERVED / MIB,
        ),
        Row(f"Wall seconds to a command (aim: {BOOT_AIM})", boot, bare_boot),
    ]


def measure_together(say):
    say("five services on a compile")
    limits = worst_costs
    with machine_with_programs(native=True, memory=1024, **FOR_COMPILING) as machine:
        bare = compile_cost(machine, native=True)
    with machine_with_programs(enable=limits.SERVICES, memory=1024, **FOR_COMPILING) as machine:
        watched = compile_cost(machine, native=False)
    say("their worst cases")
    with machine_with_programs(disable="processes") as machine:
        worst = limits.measure(machine)
    return [
        Row(
            "Five services: compile, modelled overhead in %",
            100 * (watched.modelled_ticks / bare.modelled_ticks - 1),
            target=100 * limits.MAX_COMPILE_OVERHEAD,
        ),
        Row(
            "Fork and exec, over no service in %",
            100 * worst.forks,
            target=100 * limits.MAX_OVERHEAD,
        ),
        Row("Touching pages, the same", 100 * worst.pages, target=100 * limits.MAX_OVERHEAD),
        Row("A switch by a pipe, exits", worst.exits_a_switch, target=limits.MAX_EXITS_A_SWITCH),
        Row("The same in modelled ticks", worst.ticks_a_switch, target=limits.MAX_TICKS_A_SWITCH),
        Row(
            f"Switches counted, of {limits.COUNTS['switches']:,} and a few", worst.switches_counted
        ),
    ]


def measure_scaling(say):
    limits, rows, base = scaling_costs, [], None
    for name, change in {"100 processes, 512 MiB, 1 CPU": {}, **limits.GROWN}.items():
        say(f"the services with {name}")
        found = limits.measure(**limits.BASE | change)
        fork, switch = (limits.MAX_GROWTH * ticks for ticks in base[:2]) if base else (None, None)
        rows += [
            Row(f"{name}: added to a fork and exec", round(found.ticks_a_fork), target=fork),
            Row("  to a switch", round(found.ticks_a_switch), target=switch),
            Row("  `hidden`, in % of a CPU", found.hiddens_share and 100 * found.hiddens_share),
            Row("  MiB reserved, with a pool of 8", found.reserved / MIB),
            Row("  MiB in use", found.pool_used / MIB),
        ]
        base = base or found
    return rows


def measure_compartments(say):
    say("starts of compartments")
    limits = compartment_costs
    with machine_with_programs(enable="compartments") as machine:
        seconds, whole = (limits.seconds_to_start(machine, until) for until in ("inside", "end"))
        size, running = limits.bytes_for_each(machine)
    say("a compile in one")
    with costs.machine_to_measure(native=True, **FOR_COMPILING) as machine:
        bare = compile_cost(machine, native=True)
    with costs.machine_to_measure(enable="compartments", **FOR_COMPILING) as machine:
        outside = compile_cost(machine, native=False)
        sh(machine, "uw box create a; uw box start a; sync; sleep 60")
        inside = costs.run_without_idling(
            machine, f"uw box run a -- {MAKE} {OBJECTS}", native=False
        )
    return [
        Row(
            "A compartment's start, modelled ms",
            1000 * seconds,
            target=1000 * limits.MAX_START_SECONDS,
        ),
        Row("The same with its command and its stop", 1000 * whole),
        Row("Its memory, kB", size / 1000, target=limits.MAX_BYTES / 1000),
        Row(f"Of {limits.CROWD} at once, those that did not run", limits.CROWD - running, target=0),
        Row(
            "Compile inside one, modelled overhead in %",
            100 * (inside.modelled_ticks / bare.modelled_ticks - 1),
            target=100 * limits.MAX_OVERHEAD,
        ),
        Row("The same outside", 100 * (outside.modelled_ticks / bare.modelled_ticks - 1)),
    ]


def measure_network(say):
    say("datagrams")
    limits = network_costs
    trusted, native = limits.ticks_for_datagrams()
    say("a dump over Ethernet")
    with tempfile.TemporaryDirectory() as folder:
        dump = limits.dump_speed(Path(folder))
    return [
        Row("1,000 datagrams, million modelled ticks", trusted / 1e6, native / 1e6),
        Row("Over native, in %", 100 * (trusted / native - 1), target=100 * limits.MAX_OVERHEAD),
        Row(
            "A dump over Ethernet, guest seconds",
            dump.seconds,
            target=dump.seconds * dump.speedup / limits.LEAST_SPEEDUP,
        ),
        Row("Times as fast as 115200 baud", dump.speedup),
    ]


def measure_analysis(say):
    say("logs of 1 and 10 million events")
    limits = analysis_costs
    with tempfile.TemporaryDirectory() as folder:
        small, _, _ = analysis_costs.measure(Path(folder), limits.SMALL)
        large, loading, report = analysis_costs.measure(Path(folder), limits.LARGE)
    rows = []
    for name, cost in large.items():
        rows += [
            Row(f"`{name}`, wall seconds for 10 million events", cost.seconds),
            Row(
                "  times those for 1 million",
                cost.seconds / small[name].seconds,
                target=limits.MAX_GROWTH,
            ),
            Row("  peak MB", cost.megabytes, target=limits.MAX_MEGABYTES),
        ]
    share = large["parquet"].seconds / loading
    return [
        *rows,
        Row("Loading them with `json`, wall seconds", loading),
        Row("Parquet's time as a share of that", share, target=limits.MAX_SHARE_OF_JSON),
        Row("Their report, MB", report, target=limits.MAX_REPORT_MEGABYTES),
    ]


PARTS = {
    "tracking": measure_tracking,
    "together": measure_together,
    "scaling": measure_scaling,
    "cache": measure_cache,
    "inspection": measure_inspection,
    "checkpoints": measure_checkpoints,
    "compartments": measure_compartments,
    "network": measure_network,
    "analysis": measure_analysis,
}


def cell(value):
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"


def table_of(rows):
    table = Table("Guests ran in Bochs, not on hardware", box=None)
    for heading in ("Underwatch", "Native", "KVM", "At most", ""):
        table.add_column(heading, justify="right")
    for row in rows:
        verdict = "" if row.target is None else "[red]MISSED" if row.missed else "[green]met"
        table.add_row(row.name, *map(cell, row[1:]), verdict)
    return table


def main():
    def say(step):
        print(f"measuring {step}", file=sys.stderr, flush=True)

    if unknown := set(sys.argv[1:]) - PARTS.keys():
        return f"no part is called {unknown.pop()}: choose from {', '.join(PARTS)}"
    rows = [row for name in sys.argv[1:] or PARTS for row in PARTS[name](say)]
    RESULTS.write_text(json.dumps([row._asdict() for row in rows], indent=2) + "\n")
    Console(width=100).print(table_of(rows))
    return int(any(row.missed for row in rows))


if __name__ == "__main__":
    sys.exit(main())

"""The `processes` service against the guest kernel's own trace, on a range of machines."""

from copy import deepcopy
from dataclasses import dataclass

import pytest

from tests.boot import kernel_trace
from tests.boot.comparison import Comparison
from tests.boot.guest import (
    COMPILER,
    PROGRAMS,
    catch_up,
    cpu_flags,
    machine_with_programs,
    of_type,
    sh,
)
from tests.boot.hardware import is_qemu

PAGE = 4096
FOUR_GIB = 1 << 32
CPU_TIME_TOLERANCE = 0.05

# The shell forks and then executes each program that it runs.
LAUNCH = 2

MAKEFILE = """
program: $(patsubst %.c,%.o,$(wildcard *.c))
\t$(CC) $^ -o $@
"""


@dataclass(frozen=True)
class Setup:
    cpus: int
    kernel: str
    isolation: bool
    pcid: bool
    five_levels: bool = False
    high_memory: bool = False
    full: bool = False

    def __str__(self):
        switches = [name for name, value in vars(self).items() if value is True]
        return "-".join([f"{self.cpus}cpu", self.kernel, *switches])

    def options(self):
        arguments = ["pti=on" if self.isolation else "pti=off", "" if self.pcid else "nopcid"]
        return {
            "cpus": self.cpus,
            "kernel": self.kernel,
            "cpu_model": "sapphire_rapids" if self.five_levels else "corei7_skylake_x",
            "memory": 5120 if self.high_memory else 512,
            "append": " ".join([*arguments, kernel_trace.KERNEL_ARGUMENTS]),
        }


SEVERAL_CPUS = [
    Setup(2, "6.12", isolation=False, pcid=True),
    Setup(4, "6.1", isolation=True, pcid=False, five_levels=True, high_memory=True),
    Setup(2, "6.1", isolation=True, pcid=True, full=True),
    Setup(2, "6.1", isolation=False, pcid=False, high_memory=True, full=True),
    Setup(4, "6.12", isolation=True, pcid=True, five_levels=True, high_memory=True, full=True),
]
ONE_CPU = [
    Setup(1, "6.1", isolation=True, pcid=True),
    Setup(1, "6.12", isolation=True, pcid=False, full=True),
    Setup(1, "6.1", isolation=False, pcid=True, five_levels=True, full=True),
]


def on(setups):
    """Runs a test on each of these machines. All tests of one machine share its boot."""

    def case(setup):
        marks = [pytest.mark.xdist_group(f"processes-{setup}"), *[pytest.mark.full] * setup.full]
        return pytest.param(setup, id=str(setup), marks=marks)

    return [case(setup) for setup in setups]


class Guest:
    def __init__(self, setup, machine):
        self.setup, self.machine = setup, machine
        self.boot = Comparison(machine, kernel_trace.trace_of_boot(machine))

    def run(self, script):
        """Runs a script, and requires the hypervisor's account of it to be exact."""
        trace, output = kernel_trace.trace_of(self.machine, script)
        comparison = Comparison(self.machine, trace)
        comparison.assert_exact()
        return comparison, output


# pytest groups tests by a machine's place in their list, so a shorter list must start this one.
@pytest.fixture(scope="module", params=on(SEVERAL_CPUS + ONE_CPU))
def guest(request):
    with machine_with_programs(package=COMPILER, **request.param.options()) as machine:
        yield Guest(request.param, machine)


def test_the_machine_is_the_one_that_was_asked_for(guest):
    setup, flags = guest.setup, cpu_flags(guest.machine)
    assert int(sh(guest.machine, "nproc")) == setup.cpus
    assert sh(guest.machine, "uname -r").startswith(f"{setup.kernel}.")
    assert ("pti" in flags) == setup.isolation
    assert ("pcid" in flags) == (setup.pcid and not is_qemu())  # It emulates no PCIDs.
    assert ("la57" in flags) == setup.five_levels
    assert any(pair.truth.root >= FOUR_GIB for pair in guest.boot.pairs) == setup.high_memory


def test_firmware_and_the_early_kernel_are_no_process(guest):
    guest.boot.assert_exact()
    first = of_type(guest.machine.events, "process.start")[0]
    assert first == guest.boot.pairs[0].start


def test_the_comparison_notices_a_history_that_differs_in_one_detail(guest):
    truth = guest.boot.ended[-1].truth
    for detail, value, fault in [
        ("root", truth.root + PAGE, "1 missed.*\n1 invented"),
        ("switches", 0, "1 invented"),
        ("switches", truth.switches + 1, "1 wrong switches"),
        ("freed", truth.created, "1 wrong exit"),
    ]:
        trace, changed = deepcopy((guest.boot.trace, truth))
        setattr(changed, detail, value)
        with pytest.raises(AssertionError, match=fault):
            Comparison(guest.machine, trace).assert_exact()


@pytest.mark.parametrize(("kind", "spaces"), [("fork", 1), ("fork-exec", 2), ("vfork-exec", 1)])
def test_every_way_to_start_a_process_is_seen(guest, kind, spaces):
    count = 1000 if guest.setup.full else 100
    comparison, _ = guest.run(f"{PROGRAMS}/spawn {kind} {count}")
    assert len(comparison.ended) == LAUNCH + count * spaces


@pytest.mark.parametrize(
    ("kind", "ran", "never_ran"),
    [
        ("threads", 1, 0),
        ("thread-exec", 2, 0),
        ("failed-exec", 1, 1),
        ("fatal-exec", 2, 0),
        ("kill-20", 20, 0),
    ],
)
def test_unusual_lives_count_as_the_address_spaces_that_ran(guest, kind, ran, never_ran):
    count = (100 if guest.setup.full else 20) // (1 + ran // 4)
    comparison, _ = guest.run(f"{PROGRAMS}/spawn {kind} {count}")
    assert len(comparison.ended) == LAUNCH + count * ran
    assert len(comparison.never_ran) == count * never_ran


def test_a_parallel_compile_is_followed_exactly(guest):
    parts = range(24 if guest.setup.full else 3)
    sources = {f"part{part}.c": f"int part{part}(void) {{ return {part}; }}" for part in parts}
    declarations = "".join(f"int part{part}(void);" for part in parts)
    total = "+".join(f"part{part}()" for part in parts)
    sources["main.c"] = (
        f'#include <stdio.h>\n{declarations} int main() {{ printf("%d", {total}); }}'
    )
    files = {**sources, "Makefile": MAKEFILE}
    writes = [f"cat > {name} <<'END'\n{text}\nEND" for name, text in files.items()]
    sh(guest.machine, "\n".join(["mkdir /project; cd /project", *writes]))

    comparison, output = guest.run("make -s -j4 -C /project; /project/program")
    assert int(output) == sum(parts)
    assert len(comparison.ended) > len(sources) * len(["gcc", "cc1", "as"])
    assert len({pair.start.cpu for pair in comparison.pairs}) >= min(guest.setup.cpus, 2)


def test_patching_the_kernel_and_calling_the_firmware_start_no_process(guest):
    sh(guest.machine, "modprobe efivarfs; mount -t efivarfs nodev /sys/firmware/efi/efivars")
    comparison, output = guest.run(
        f"""
        {PROGRAMS}/spawn
        for state in 1 0 1 0; do echo $state > /proc/sys/kernel/sched_schedstats; done
        wc -c /sys/firmware/efi/efivars/BootCurrent-*
        """
    )
    assert comparison.trace.text_patches > 100
    assert int(output.split()[0]) > 0
    assert len(comparison.pairs) == 2 * LAUNCH


@pytest.mark.counts_ticks
@pytest.mark.parametrize(
    ("threads", "rounds", "work_us", "rest_us"),
    [
        pytest.param(1, 1, 200_000, 0, id="busy"),
        pytest.param(4, 1, 100_000, 0, id="four-threads"),
        pytest.param(1, 20, 10_000, 90_000, id="asleep-90-of-100-ms"),
        pytest.param(1, 200, 1_000, 9_000, id="asleep-9-of-10-ms"),
    ],
)
def test_cpu_time_is_within_5_percent(guest, record_property, threads, rounds, work_us, rest_us):
    comparison, output = guest.run(f"{PROGRAMS}/burn {threads} {rounds} {work_us} {rest_us}")
    error = comparison.ended[-1].exit.cpu_time / float(output) - 1
    record_property("error", error)
    assert float(output) >= threads * rounds * work_us / 1e6
    assert abs(error) <= CPU_TIME_TOLERANCE


@pytest.mark.parametrize("guest", on(SEVERAL_CPUS), indirect=True)
def test_processes_are_followed_while_cpus_go_offline_and_online(guest):
    others = range(1, guest.setup.cpus)
    for _ in range(5 if guest.setup.full else 2):
        for cpu in others:
            online = f"/sys/devices/system/cpu/cpu{cpu}/online"
            comparison, output = guest.run(
                f"""
                {PROGRAMS}/spawn fork-exec 30 200 &
                echo 0 > {online}; nproc
                echo 1 > {online}; wait $!
                taskset -c {cpu} {PROGRAMS}/spawn fork-exec 10
                """
            )
            assert int(output) == guest.setup.cpus - 1
            assert {pair.start.cpu for pair in comparison.pairs[-20:]} == {cpu}


def test_in_the_end_only_living_processes_remain_and_no_number_was_reused(guest):
    mark = catch_up(guest.machine)
    events = guest.machine.events[: mark.seq]
    started = [event.space for event in of_type(events, "process.start")]
    ended = [event.space for event in of_type(events, "process.exit")]
    assert len(set(started)) == len(started)
    assert len(set(ended)) == len(ended)
    assert set(ended) < set(started)
    assert len(started) - len(ended) == len(["process 1", "uw mark"])

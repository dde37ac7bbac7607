"""The hypervisor's probes, against the guest's own counts and its own view of itself."""

import struct

import pytest

from tests.boot.debug.target import CPUS, FIRST, FUNCTION, PAGE, calls, stops_during
from tests.boot.guest import PATIENCE
from tests.boot.kernel_trace import TRACING

SYS_GETPRIORITY = 140
INT3, CALL, JMP = 0xCC, 0xE8, 0xE9
ACCESSED, DIRTY, FRAME = 1 << 5, 1 << 6, 0x000F_FFFF_FFFF_F000


@pytest.mark.parametrize("instruction", ["nop", "ordinary"])
def test_two_cpus_hit_one_breakpoint_and_each_hit_is_counted(target, debugger, instruction):
    counter = debugger.breakpoint(getattr(target, instruction), pause=False)
    target.sh(calls(2000))
    assert counter.hits == CPUS * 2000


@pytest.mark.parametrize("instruction", ["nop", "ordinary"])
def test_two_cpus_hit_one_pausing_breakpoint_and_each_hit_stops_once(target, debugger, instruction):
    place, count = getattr(target, instruction), 15
    probe, counter = debugger.breakpoint(place), debugger.breakpoint(place, pause=False)
    first, second = (target.kernel.types.offset("pt_regs", name) for name in ("di", "si"))
    seen, together = {cpu: [] for cpu in range(CPUS)}, 0
    job = target.start(calls(count))
    laggard = 1 - debugger.wait(PATIENCE).cpu
    while debugger.registers(laggard)["rip"] != place:  # So that both set off from there.
        debugger.step(laggard)
    debugger.resume(step_past=False)
    for stop in stops_during(debugger, job):
        assert (stop.probe, stop.registers["rip"]) == (probe, place)
        together += debugger.registers(1 - stop.cpu)["rip"] == place
        saved = debugger.read(stop.registers["rdi"], 168)
        assert struct.unpack_from("<Q", saved, second) == (stop.cpu,)
        seen[stop.cpu] += struct.unpack_from("<Q", saved, first)
    assert list(seen.values()) == [list(range(FIRST, FIRST + count))] * CPUS
    assert counter.hits == CPUS * count
    assert probe.hits == 1 + CPUS * count  # The first stop was not stepped past, so it came twice.
    assert together, "the CPUs never stood at the breakpoint at once"


def test_no_hit_is_lost_while_breakpoints_come_and_go_in_the_same_page(target, debugger):
    counter = debugger.breakpoint(target.nop, pause=False)
    job = target.start(calls(5000))
    while not job.done():
        debugger.breakpoint(target.ordinary, pause=False).remove()
        assert counter.hits <= CPUS * 5000
    job.result()
    assert counter.hits == CPUS * 5000


def test_neither_the_guest_nor_a_read_sees_a_breakpoint(target, debugger):
    before = target.read_as_guest(target.function, 64)
    counter = debugger.breakpoint(target.ordinary, pause=False)
    assert target.read_as_guest(target.function, 64) == before
    assert target.kernel.memory.read(target.function, 64) == before
    target.sh(calls(10))
    assert counter.hits == CPUS * 10


@pytest.mark.parametrize(
    ("instruction", "optimize", "opcode"),
    [("nop", 0, CALL), ("ordinary", 0, INT3), ("ordinary", 1, JMP)],
    ids=["ftrace", "int3", "jump"],
)
def test_a_kprobe_on_the_same_instruction_counts_alike_and_cannot_remove_ours(
    target, debugger, instruction, optimize, opcode
):
    place, count = getattr(target, instruction), 200
    original = target.read_as_guest(place, 5)
    counter = debugger.breakpoint(place, pause=False)
    target.sh(
        f"""
        cd {TRACING}; echo {optimize} > /proc/sys/debug/kprobes-optimization
        echo p:same {FUNCTION}+{place - target.function} > kprobe_events
        echo 1 > events/kprobes/same/enable; sleep 1
        """
    )
    patched = target.read_as_guest(place, 5)
    profile = target.sh(
        f"""
        {calls(count)}; cd {TRACING}; cat kprobe_profile
        echo 0 > events/kprobes/same/enable; echo > kprobe_events; sleep 1
        """
    )
    assert patched[0] == opcode
    assert profile.split() == ["same", str(CPUS * count), "0"]
    assert counter.hits == CPUS * count

    assert target.read_as_guest(place, 5) == original
    target.sh(calls(count))
    assert counter.hits == 2 * CPUS * count


def test_ftrace_patches_the_page_while_both_cpus_run_through_our_breakpoint(target, debugger):
    counter = debugger.breakpoint(target.ordinary, pause=False)
    traced = target.sh(
        f"""
        cd {TRACING}; echo p:entry {FUNCTION} > kprobe_events
        {calls(5000)} &
        for state in 1 0 1 0 1 0 1 0; do echo $state > events/kprobes/entry/enable; done
        wait $!; cat kprobe_profile; echo > kprobe_events
        """
    )
    assert 0 < int(traced.split()[1]) < CPUS * 5000
    assert counter.hits == CPUS * 5000


def sites_of_static_key(kernel, key):
    """Linux's `struct jump_entry` has relative addresses, and flags in the key's low bits."""
    start, stop = kernel.symbols["__start___jump_table"], kernel.symbols["__stop___jump_table"]
    entries = struct.iter_unpack("<i4xq", kernel.memory.read(start, stop - start))
    for at, (code, its_key) in zip(range(start, stop, 16), entries, strict=True):
        if (at + 8 + its_key) & ~3 == key:
            yield at + code


def test_a_static_key_under_a_breakpoint_still_switches(target, debugger):
    kernel = target.kernel
    key = kernel.symbols["__tracepoint_task_rename"] + kernel.types.offset("tracepoint", "key")
    (site,) = sites_of_static_key(kernel, key)
    counter = debugger.breakpoint(site, pause=False)
    for state in (1, 0, 1, 0):
        before = counter.hits
        trace = target.sh(
            f"""
            cd {TRACING}; : > trace; echo {state} > events/task/task_rename/enable
            for i in 1 2 3 4 5 6 7; do echo -n renamed > /proc/$$/comm; done; cat trace
            """
        )
        assert trace.count("newcomm=renamed") == 7 * state
        assert counter.hits - before >= 7


def test_the_guests_own_int3_steps_and_debug_registers_work_under_ours(target, debugger):
    alone = target.ask("t").result(PATIENCE)
    places = range(target.trapping, target.trapping + 7)
    counters = [debugger.breakpoint(place, pause=False, pid=target.pid) for place in places]
    assert target.ask("t").result(PATIENCE) == alone == "1 2 3 4 5 ended\n"
    assert [counter.hits for counter in counters] == [1] * len(places)

    for place in places:
        debugger.breakpoint(place, pid=target.pid)
    job = target.ask("t")
    assert [stop.registers["rip"] for stop in stops_during(debugger, job)] == list(places)
    assert job.result() == alone


def test_no_interrupt_repeats_a_hit_in_a_process_that_is_single_stepping(target, debugger):
    rounds = 2000  # Enough for several of the timer's interrupts to fall amid a hit.
    alone = target.ask(f"s {rounds}").result(PATIENCE)
    traps, *places = map(int, alone.split())
    assert traps > 4 * rounds
    counters = [debugger.breakpoint(place, pause=False, pid=target.pid) for place in places]
    assert target.ask(f"s {rounds}").result(PATIENCE) == alone
    assert [counter.hits for counter in counters] == [rounds] * len(places)


def test_a_breakpoint_is_hit_for_each_attempt_and_round_of_its_instruction(target, debugger):
    places = map(int, target.ask("k").result(PATIENCE).split())
    counters = [debugger.breakpoint(place, pause=False, pid=target.pid) for place in places]
    target.ask("k").result(PATIENCE)
    faulting, repeated, reading_itself, emulated = (counter.hits for counter in counters)
    assert (faulting, repeated, reading_itself, emulated) == (2, 40, 1, 1)


def test_breakpoints_work_in_the_handlers_of_nmis_faults_and_text_patching(target, debugger):
    def nmis():
        return sum(map(int, target.sh("grep NMI: /proc/interrupts").split()[1 : 1 + CPUS]))

    delicate = ["asm_exc_nmi", "asm_exc_int3", "asm_exc_page_fault", "native_irq_return_iret"]
    delicate += ["poke_int3_handler", "__switch_to_asm", "switch_mm_irqs_off"]
    counters, before = [debugger.breakpoint(name, pause=False) for name in delicate], nmis()
    target.sh(
        """
        echo l > /proc/sysrq-trigger
        for state in 0 1; do echo $state > /sys/devices/system/cpu/cpu1/online; done
        echo 1 > /proc/sys/kernel/sched_schedstats; echo 0 > /proc/sys/kernel/sched_schedstats
        """
    )
    assert counters[0].hits == nmis() - before > 0
    assert all(counter.hits for counter in counters)


def test_a_system_call_reaches_its_text_whatever_its_table_entry_says(target, debugger):
    memory, symbols = target.kernel.memory, target.kernel.symbols
    entry = symbols["sys_call_table"] + 8 * SYS_GETPRIORITY
    assert memory.read_u64(entry) == target.function
    counter = debugger.breakpoint(FUNCTION, pause=False)
    redirected = struct.pack("<Q", symbols["__x64_sys_getpid"])
    memory.write(entry, redirected)
    try:
        assert target.read_as_guest(entry, 8) == redirected
        target.sh(calls(10))  # It fails unless each call fails, which getpid never does.
    finally:
        memory.write(entry, struct.pack("<Q", target.function))
    assert counter.hits == CPUS * 10


def place_of_page_table_entry(target, address):
    tables = target.machine.memory(pid=target.pid)
    table = tables.root
    for level in reversed(range(tables.levels)):
        place = table + 8 * (address // (PAGE << 9 * level) % 512)
        table = target.machine.physical.read_u64(place) & FRAME
    return place


def test_the_page_walkers_accessed_and_dirty_bits_are_no_writes(target, debugger):
    place = place_of_page_table_entry(target, target.pages)
    watch = debugger.watchpoint(place, 8, physical=True, pause=False)

    def bits_after(line):
        target.ask(line).result(PATIENCE)
        return target.machine.physical.read_u64(place) & (ACCESSED | DIRTY)

    assert bits_after("f") == 0
    assert (by_the_kernel := watch.hits) > 0
    assert bits_after("r 0") == ACCESSED
    assert bits_after("w 0") == ACCESSED | DIRTY
    assert watch.hits == by_the_kernel
    target.ask(f"w {PAGE}").result(PATIENCE)  # So that the kernel keeps the other page too.

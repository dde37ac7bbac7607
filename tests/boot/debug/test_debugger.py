"""The Python API in a live guest."""

import re
from pathlib import Path

import pytest

from tests.boot.debug.target import (
    CPUS,
    FIRST,
    FUNCTION,
    PAGE,
    alike_on_all_kernels,
    calls,
    stops_during,
)
from tests.boot.guest import PATIENCE
from underwatch import UnderwatchError, connect

pytestmark = alike_on_all_kernels

MANUAL = Path(__file__).parents[3] / "docs/debugging.md"
USER_MODE = 3
SYSCALL, HLT, STORE_BYTE = b"\x0f\x05", b"\xf4", b"\xc6"
EINVAL = 22


def test_a_breakpoint_by_name_shows_the_file_that_is_opened(target, debugger):
    debugger.breakpoint("do_sys_openat2")
    names = []
    for stop in stops_during(debugger, target.start("echo > /tmp/chosen-name")):
        assert debugger.describe(stop.registers["rip"]) == "do_sys_openat2"
        names.append(debugger.read_string(stop.registers["rsi"]))
    assert names.count(b"/tmp/chosen-name") == 1


def test_a_symbol_may_be_a_modules_and_an_unknown_one_is_named(target, debugger):
    _, size, *_, start = target.sh("modprobe loop; grep '^loop ' /proc/modules").split()
    counter = debugger.breakpoint("lo_ioctl+0", pause=False)
    assert 0 <= counter.address - int(start, 16) < int(size)
    target.sh("losetup -f")
    assert counter.hits > 0
    with pytest.raises(UnderwatchError, match="no symbol `no_such_function`"):
        debugger.breakpoint("no_such_function")


@pytest.mark.full
def test_steps_lead_through_a_whole_system_call_and_each_instruction_takes_a_breakpoint(
    target, debugger
):
    with debugger.breakpoint(FUNCTION):
        job = target.start(calls(2))
        cpu = debugger.wait(PATIENCE).cpu
    other = debugger.registers(1 - cpu)
    path = []

    def step_until(mode):
        while (registers := debugger.step().registers)["cs"] & USER_MODE != mode:
            path.append(registers["rip"])
            assert len(path) < 2000
        return registers

    back = step_until(USER_MODE)
    assert back["rax"] == 2**64 - EINVAL
    assert debugger.read(back["rip"] - len(SYSCALL), len(SYSCALL)) == SYSCALL
    way_out = path[-20:]
    entry = step_until(0)
    assert (entry["rip"], entry["rdi"]) == (entry["lstar"], FIRST + 1)
    way_in = [entry["rip"]] + [debugger.step().registers["rip"] for _ in range(20)]
    assert debugger.registers(1 - cpu) | {"tsc": 0} == other | {"tsc": 0}

    # These change stacks, page tables and privilege, and are no place for a kprobe.
    counters = [debugger.breakpoint(place, pause=False) for place in {*way_in, *way_out}]
    debugger.resume()
    job.result(PATIENCE)
    target.sh(calls(50))
    assert min(counter.hits for counter in counters) >= CPUS * 50


@pytest.mark.parametrize(
    ("reads", "writes", "expected"), [(True, False, "r"), (False, True, "w"), (True, True, "rw")]
)
def test_a_watchpoint_across_pages_sees_its_kind_of_access_and_no_neighbour(
    target, debugger, reads, writes, expected
):
    start = target.pages + PAGE - 2
    debugger.watchpoint(start, 4, reads=reads, writes=writes, pid=target.pid)
    for offset, piece in [(-3, None), (-2, start), (1, start + 2), (2, None)]:
        for kind in "rw":
            job = target.ask(f"{kind} {PAGE + offset}")
            stops = [(stop.cause, stop.address) for stop in stops_during(debugger, job)]
            assert stops == [("watchpoint", piece)] * bool(piece and kind in expected), (
                kind,
                offset,
            )


def test_our_own_write_is_no_hit_and_the_guest_sees_it(target, debugger):
    watch = debugger.watchpoint(target.pages + 9, 1, pid=target.pid, pause=False)
    target.machine.memory(pid=target.pid).write(target.pages + 9, b"\x2a")
    assert target.ask("r 9").result(PATIENCE) == "42\n"
    assert watch.hits == 0


def test_a_watchpoint_under_a_breakpoint_is_reported_after_it(target, debugger):
    with debugger.watchpoint(target.pages, 1, pid=target.pid):
        (after,) = [stop.registers["rip"] for stop in stops_during(debugger, target.ask("w 0"))]
        code = target.machine.memory(pid=target.pid).read(after - 8, 8)
        debugger.breakpoint(after - 8 + code.rindex(STORE_BYTE), pid=target.pid)
        causes = [stop.cause for stop in stops_during(debugger, target.ask("w 0"))]
    assert causes == ["breakpoint", "watchpoint"]


@pytest.mark.parametrize("pause", [False, True])
def test_two_cpus_that_write_one_watched_byte_are_each_reported(target, debugger, pause):
    count = 20 if pause else 500
    watch = debugger.watchpoint(target.pages, 1, pid=target.pid, pause=pause)
    cpus = [stop.cpu for stop in stops_during(debugger, target.ask(f"a {count}"))]
    assert watch.hits == CPUS * count
    assert sorted(cpus) == sorted([*range(CPUS)] * count * pause)


def test_a_halted_cpu_can_be_stepped(target, debugger):
    while debugger.pause() and debugger.activity(1) != "halted":
        debugger.wait(0.05)
    before = debugger.registers(1)["rip"]
    assert debugger.read(before - 1, 1, cpu=1) == HLT
    assert debugger.step(1).registers["rip"] != before


def test_the_65th_probe_is_refused_and_there_is_room_again_later(target, debugger):
    all_of_them = debugger.watchpoint(target.pages, PAGE, pid=target.pid)
    with pytest.raises(UnderwatchError, match="no room"):
        debugger.breakpoint(FUNCTION)
    all_of_them.remove()
    counter = debugger.breakpoint(FUNCTION, pause=False)
    target.sh(calls(1))
    assert counter.hits == CPUS


def test_another_clients_pause_is_no_stop_and_its_resume_does_not_end_ours(target, debugger):
    debugger.breakpoint(FUNCTION)
    with connect(target.machine.socket) as other:
        with other.paused():
            assert debugger.wait(0.3) is None
        job, stops = target.start(calls(1)), []
        for stop in stops_during(debugger, job):
            stops.append(stop.cpu)
            with other.paused():
                assert other.registers(stop.cpu)["rip"] == target.function
            assert other.order("poll")["paused"]
    assert sorted(stops) == list(range(CPUS))


def test_the_example_in_the_manual_runs(target, monkeypatch, capsys):
    example = re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.S)[1]
    monkeypatch.setenv("UNDERWATCH_SOCKET", str(target.machine.socket))
    job = target.start("until [ -e /enough ]; do cat /etc/passwd || true; sleep 1; done")
    exec(example)
    target.sh("touch /enough")
    job.result(PATIENCE)
    assert re.search(r"b'/etc/passwd' .*\nnext comes do_sys_openat2\+0x", capsys.readouterr().out)

"""The commands that look inside, against what the guest itself says."""

import hashlib
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from cryptography.hazmat.primitives.poly1305 import Poly1305

from tests.boot.guest import PATIENCE, catch_up, machine_with_programs, of_type, sh
from tests.boot.landmark import (
    ACROSS,
    CONTENT,
    PAGE,
    TEXT,
    command,
    complaint,
    content_file,
    landmark,
    output,
    ram_by_guest,
)
from tests.python.log.encoder import UNDERWATCH, read
from tests.python.orders.peer import eventually
from underwatch import NotPresentError, OrderError, UnderwatchError, connect
from underwatch.version import __version__

MACHINES = {
    "6.1": {"cpus": 2},
    "6.12": {"kernel": "6.12"},
    "five-levels-and-a-hole": {"cpu_model": "sapphire_rapids", "memory": 4096},
}
DEVICES = (0xA0000, 0xE000_0000, 0xFEC0_0000, 0xFEE0_0000)


def variant(name, *marks):
    return pytest.param(name, marks=[pytest.mark.xdist_group(f"inspect {name}"), *marks])


@pytest.fixture(
    scope="module",
    params=[variant("6.1"), *(variant(name, pytest.mark.full) for name in list(MACHINES)[1:])],
)
def machine(request, tmp_path_factory):
    log = tmp_path_factory.mktemp("inspect") / "log"
    copy = [content_file(tmp_path_factory)]
    with machine_with_programs(copy=copy, log=log, **MACHINES[request.param]) as machine:
        machine.log = log
        yield machine


@pytest.fixture(scope="module")
def known(machine):
    with landmark(machine) as found:
        yield found


def symbol(machine, name):
    """tests/boot/linux compares them all with /proc/kallsyms, which is slow to read."""
    return machine.kernel().symbols[name]


def is_paused(machine):
    return machine.order("poll")["paused"]


def test_status_agrees_with_the_guest_and_the_events(machine):
    before = catch_up(machine)
    status = json.loads(output(machine, "status", "--json"))
    after, boot = catch_up(machine), machine.wait_for("boot")
    assert (status["version"], status["boot"]) == (__version__, boot.boot)
    assert status["cpus"] == int(sh(machine, "nproc"))
    assert "processes" in status["services"]
    assert before.exits < sum(status["exits"].values()) < after.exits
    assert before.time < status["uptime"] < after.time
    assert 0 < status["pool_used"] < status["pool_size"] < status["reserved"]
    assert status["reserved"] == boot.reserved + boot.annexed
    assert 0 < status["bytes_received"] < status["bytes_sent"]
    assert f"boot {boot.boot}" in output(machine, "status").decode()


def test_the_memory_map_has_all_the_guests_ram_and_nothing_forbidden(machine):
    ranges, boot = machine.memory_map(), machine.wait_for("boot")
    for ram in ram_by_guest(machine):
        assert any(ram[0] in each and ram[-1] in each for each in ranges)
    reserved = int(boot.reserved_base, 16)
    for address in (reserved, reserved + boot.reserved - 1, *DEVICES, 1 << 45):
        assert not any(address in each for each in ranges)
        memory = machine.physical
        for attempt, what in ((memory.read, 1), (memory.hash, 1), (memory.write, b"\0")):
            with pytest.raises(NotPresentError) as raised:
                attempt(address, what)
            assert (raised.value.outcome, raised.value.address) == ("not_ram", address)
    assert list(machine.physical.search(b"underwatch", reserved, boot.reserved)) == []
    assert "not the guest's RAM" in complaint(machine, "read", "--physical", reserved)


def test_a_process_reads_the_same_by_pid_by_space_and_by_physical_address(machine, known):
    (space,) = (row["space"] for row in machine.ps(names=True) if row["pid"] == known.pid)
    for option in (f"--pid={known.pid}", f"--space={space}"):
        assert output(machine, "read", option, "--raw", known.address, len(CONTENT)) == CONTENT
    physical = known.physical(known.address + 7)
    assert machine.memory(space=space).translate(known.address + 7)[:2] == (True, physical)
    shown = json.loads(output(machine, "read", "--physical", "--json", physical, 20))
    assert shown == {"address": hex(physical), "size": 20, "data": CONTENT[7:27].hex()}


def test_a_space_that_has_ended_is_not_mistaken_for_the_next_on_its_root(machine):
    with landmark(machine) as first:
        (space,) = (row["space"] for row in machine.ps(names=True) if row["pid"] == first.pid)
        memory = machine.memory(space=space)
        assert memory.read(first.address, 8) == CONTENT[:8]
    with landmark(machine) as second:
        for attempt, what in ((memory.read, 8), (memory.write, b"x")):
            with pytest.raises(UnderwatchError, match=f"no space {space}"):
                attempt(second.address, what)


def test_a_string_across_pages_is_whole_and_safe_to_print(machine, known):
    assert machine.memory(pid=known.pid).read_string(known.address + ACROSS) == TEXT
    shown = output(machine, "read", "--pid", known.pid, "--string", known.address + ACROSS)
    assert shown == rb"a string that crosses a page \x1b[2J\xff" + b"\n"


def test_a_page_that_is_not_present_is_never_zeros(machine, known):
    memory = machine.memory(pid=known.pid)
    parts = [(part.content, part.size) for part in memory.parts(known.zeros, 3 * PAGE)]
    assert parts == [("zeros", PAGE), ("not_present", PAGE), ("data", PAGE)]
    for attempt, what in ((memory.read, 9000), (memory.hash, 9000), (memory.write, b"x" * 9000)):
        with pytest.raises(NotPresentError) as raised:
            attempt(known.zeros - 8, what)
        assert (raised.value.outcome, raised.value.address) == ("not_present", known.hole)
    assert known.seen_by_guest(known.zeros - 8, 16) == CONTENT[-8:] + bytes(8)
    result = command(machine, "read", "--pid", known.pid, known.hole - 4, 16)
    assert result.stdout.split() == [b"%016x" % (known.hole - 4), *[b"00"] * 4, b"...."]
    assert (result.returncode, f"{known.hole:#x} is not present" in str(result.stderr)) == (1, True)


def test_symbols_are_addresses(machine):
    version, banner = machine.read_file("/proc/version"), symbol(machine, "linux_banner")
    shown = json.loads(output(machine, "read", "--json", "linux_banner+6", 30))
    assert (shown["address"], shown["data"]) == (hex(banner + 6), version[6:36].hex())
    assert output(machine, "read", "--raw", "--physical", "linux_banner", 30) == version[:30]
    assert output(machine, "search", "version", "linux_banner", 20) == b"%#x\n" % (banner + 6)
    assert "no symbol no_such_thing" in complaint(machine, "read", "no_such_thing")


def test_hashes_are_those_of_hashlib(machine, known):
    digest = output(machine, "hash", "--pid", known.pid, known.address + 3, "70000")
    assert digest.decode().strip() == hashlib.sha256(CONTENT[3:70003]).hexdigest()
    memory = machine.memory(pid=known.pid)
    sparse = hashlib.sha256(bytes(8) + CONTENT[-PAGE:]).digest()
    assert memory.hash(known.zeros - PAGE, 2 * PAGE, sparse=True) == sparse
    assert memory.hash(known.address, 0) == hashlib.sha256().digest()
    key, data = bytes(range(32)), memory.read(known.address + 3, 70000)
    assert memory.hash(known.address + 3, 70000, key=key) == Poly1305.generate_tag(key, data)


def test_search_finds_every_match_across_pages_and_holes(machine, known):
    memory, size = machine.memory(pid=known.pid), len(CONTENT) + 3 * PAGE
    image = CONTENT + bytes(2 * PAGE) + CONTENT[:PAGE]
    for pattern in (TEXT, CONTENT[100:356], b"ss", b"\x99"):
        truth = [known.address + at for at in range(size) if image.startswith(pattern, at)]
        assert list(memory.search(pattern, known.address, size)) == truth
        assert list(memory.search(pattern, known.address, size, limit=300)) == truth[:300]
    assert list(memory.search(TEXT, known.address, ACROSS + len(TEXT) - 1)) == []
    everywhere = output(machine, "search", "--pid", known.pid, "--hex", CONTENT[:16].hex())
    assert everywhere.split() == [b"%#x" % known.address, b"%#x" % known.read_only]


def test_search_covers_all_physical_memory_by_default(machine, known):
    with landmark(machine) as other:
        needle = b"only here, " + str(other.address).encode()
        machine.memory(pid=other.pid).write(other.zeros + 99, needle)
        found = json.loads(output(machine, "search", "--json", "--limit=1", needle.decode()))
        assert found == {"address": hex(other.physical(other.zeros + 99))}


def test_the_guest_sees_what_is_written_and_the_log_says_so(machine, tmp_path):
    (tmp_path / "data").write_bytes(data := CONTENT[::-1][:10_000])
    with landmark(machine) as known:
        first, write = catch_up(machine), ("write", "--pid", known.pid)
        output(machine, *write, known.address + 5, "--file", tmp_path / "data")
        output(machine, *write, known.read_only, "de ad")
        output(machine, *write, known.read_only + 2, "--text", "beef")
        assert (
            known.seen_by_guest(known.address, 10_010)
            == CONTENT[:5] + data + CONTENT[10_005:10_010]
        )
        assert known.seen_by_guest(known.read_only, 8) == b"\xde\xadbeef" + CONTENT[6:8]
    catch_up(machine)
    writes = [event for event in of_type(machine.events, "memory.write") if event.seq > first.seq]
    assert sum(event.size for event in writes) == 10_006


@contextmanager
def caught_spinning(machine):
    """Yields the landmark and its CPU, with the guest paused in its loop."""
    with landmark(machine, "spin") as known:
        for _ in range(100):
            machine.pause()
            try:
                for cpu in range(machine.info.cpus):
                    registers = machine.registers(cpu)
                    if registers["cs"] & 3 and registers["r12"] == 0x0123456789ABCDEF:
                        yield known, cpu
                        return
            finally:
                machine.resume()
        pytest.fail("the spinning process was never seen on a CPU")


def test_registers_are_the_programs_and_can_be_changed(machine):
    with caught_spinning(machine) as (known, cpu):
        shown = [json.loads(line) for line in output(machine, "regs", "--json").splitlines()]
        assert [each["cpu"] for each in shown] == list(range(machine.info.cpus))
        assert shown[cpu]["r13"] == "0xfedcba9876543210"
        assert b"r13 fedcba9876543210" in output(machine, "regs", "--cpu", cpu)
        assert output(machine, "read", "--cpu", cpu, "--raw", known.address, 64) == CONTENT[:64]
        machine.set_register("r12", 0xC0FFEE, cpu)
        machine.set_register("r13", 0, cpu)
        machine.resume()
        machine.wait_for("mark", text="r12 c0ffee", timeout=PATIENCE)
    assert int(shown[cpu]["lstar"], 16) == symbol(machine, "entry_SYSCALL_64")
    with pytest.raises(OrderError, match="pause it first"):
        machine.set_register("rax", 0)


def test_pause_holds_until_resume_and_nothing_runs_meanwhile(machine):
    with landmark(machine, "spin") as known:
        memory = machine.memory(pid=known.pid)
        output(machine, "pause")
        count = memory.read_u64(known.zeros)
        assert json.loads(output(machine, "status", "--json"))["paused"]
        assert "underwatch resume" in complaint(machine, "exec", "true")
        with machine.paused():
            assert "another client" in complaint(machine, "resume")
            assert memory.read_u64(known.zeros) == count
            with pytest.raises(UnderwatchError, match="resume it first"):
                machine.exec(["true"])
        eventually(lambda: memory.read_u64(known.zeros) > count)
        output(machine, "resume")


def test_exec_gives_output_and_status_and_waits_for_another_clients_pause(machine):
    script = "printf 'out\\377'; echo err >&2; exit 3"
    with ThreadPoolExecutor() as pool, machine.paused():
        result = pool.submit(command, machine, "exec", "sh", "-c", script)
        output(machine, "status")
        assert not result.done()
    result = result.result()
    assert (result.stdout, result.stderr, result.returncode) == (b"out\xff", b"err\n", 3)


def test_the_command_of_a_killed_client_is_killed(machine):
    argv = [UNDERWATCH, "exec", "--socket", machine.socket, "sh", "-c", "echo $$; exec sleep 1d"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as client:
        pid = int(client.stdout.readline())
        client.kill()
    eventually(lambda: machine.exec(["test", "-e", f"/proc/{pid}"]).status == 1)


CLIENT = """
import sys, underwatch
guest = underwatch.connect(sys.argv[1])
if sys.argv[2] == "pause":
    guest.pause()
else:
    guest.debugger().breakpoint("__x64_sys_sync")
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("hold", ["pause", "breakpoint"])
def test_a_killed_client_leaves_the_guest_running_and_unprobed(machine, hold):
    argv = [sys.executable, "-c", CLIENT, machine.socket, hold]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ThreadPoolExecutor() as pool, subprocess.Popen(argv, **pipes) as client:
        assert client.stdout.readline() == b"\n"
        synced = pool.submit(sh, machine, "sync; echo done")
        eventually(lambda: is_paused(machine))
        assert not machine.resume()
        client.send_signal(signal.SIGKILL)
    assert synced.result() == sh(machine, "sync; echo done") == "done\n"


def test_many_clients_at_once_each_get_their_own_answers(machine, known):
    memory = machine.memory(pid=known.pid)

    def work(number):
        with connect(machine.socket) as guest:
            view = guest.virtual(memory.root, memory.levels)
            for start in range(number, 40_000, 10_000):
                with guest.paused():
                    assert view.read(known.address + start, 5000) == CONTENT[start:][:5000]
            return guest.exec(["echo", str(number)], timeout=PATIENCE).text

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(work, range(12))) == [f"{number}\n" for number in range(12)]
    assert not is_paused(machine)


def test_services_go_off_and_on(machine):
    def types_caused():
        first = catch_up(machine)
        sh(machine, "/bin/true")
        last = catch_up(machine)
        return {event.type for event in machine.events if first.seq < event.seq < last.seq}

    machine.enable("names")
    assert "another service" in complaint(machine, "disable", "processes")
    output(machine, "disable", "processes,probes", "names")
    assert machine.status()["services"] == []
    assert not {kind for kind in types_caused() if kind.startswith("process")}
    output(machine, "enable", "processes")
    assert types_caused() & {"process.start", "process.exec"} == {"process.start"}
    output(machine, "enable", "names")
    assert types_caused() >= {"process.start", "process.exec", "process.exit"}
    assert "no service 'nonsense'" in complaint(machine, "enable", "nonsense")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("read 0x 1", "no address"),
        ("read 0 lots", "no size"),
        ("read --physical 0xffffffffffffffff 2", "outside 64-bit"),
        ("read --physical --cpu 0 0", "exclude each other"),
        ("read --space 999999 0", "no space 999999"),
        ("regs --cpu 9", "no CPU 9"),
        ("write --physical 0 abc", "not hex"),
        (f"search {'x' * 257}", "1 to 256"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_gives_one_line(machine, arguments, words):
    assert words in complaint(machine, *arguments.split())


def test_the_log_holds_every_event_and_no_reply(machine, known):
    machine.memory(pid=known.pid).read(known.address, len(CONTENT))
    last = catch_up(machine)
    events, notices = read(machine.log, until=last.time)
    assert ([event.seq for event in events][: last.seq + 1], notices) == (
        [*range(last.seq + 1)],
        [],
    )
    assert b"\xc1\x52" not in machine.log.read_bytes()

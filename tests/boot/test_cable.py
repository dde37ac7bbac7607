"""`attach` at the far end of a cable that is noisy, slow or pulled."""

import hashlib
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.boot.guest import PATIENCE, catch_up, of_type, sh
from tests.boot.landmark import CONTENT, PAGE, TEXT, complaint, content_file, landmark, output
from tests.boot.relay import NO_ALERTS, attached, cabled
from tests.python.log.encoder import UNDERWATCH, read
from tests.python.orders.peer import eventually
from underwatch import LapsedError, connect
from underwatch.emulator import parts

pytestmark = pytest.mark.xdist_group("cable")

BAUD = 115_200
LONG_LEASE = 600  # So that a busy host does not look like a pulled cable.
KERNEL = "6.1"


@pytest.fixture(scope="module")
def cable(tmp_path_factory):
    """At the true speed the emulated UART overruns, as a real one does."""
    with cabled(baud=BAUD, copy=[content_file(tmp_path_factory)]) as found:
        yield found


@pytest.fixture(scope="module")
def vmlinuz():
    return parts.kernel(KERNEL, lambda step: None).image


def events_after(machine, mark, *types):
    last = catch_up(machine)
    return [event for event in of_type(machine.events, *types) if mark.seq < event.seq < last.seq]


def test_noise_changes_no_answer_and_nothing_is_done_twice(cable, vmlinuz, tmp_path):
    machine, relay = cable
    options = {"kernel": vmlinuz, "lease": LONG_LEASE, "log": tmp_path / "log"}
    with landmark(machine) as known, relay.noisy(), attached(relay, BAUD, **options) as guest:
        first = catch_up(machine)
        names = {row["pid"]: row["name"] for row in guest.ps(names=True) if row["argv"]}
        assert names == {1: sh(machine, "cat /proc/1/comm").strip(), known.pid: "landmark"}
        memory, size, rounds = guest.memory(pid=known.pid), len(CONTENT), 0
        second, before = catch_up(machine), guest.status()
        relay.to_host.count = relay.to_machine.count = 0
        while min(relay.to_host.count, relay.to_machine.count) < 4:
            rounds += 1
            content = CONTENT[rounds:] + CONTENT[:rounds]
            with guest.paused():
                memory.write(known.address, content)
                assert guest.registers()["lstar"] == guest.kernel().symbols["entry_SYSCALL_64"]
            assert known.seen_by_guest(known.address, size) == content
            assert memory.read(known.address, size) == content
            assert memory.hash(known.address, size) == hashlib.sha256(content).digest()
            assert list(memory.search(TEXT, known.address, size)) == [
                known.address + content.find(TEXT)
            ]
        after = guest.status()
    assert after["damaged_orders"] > before["damaged_orders"]
    kinds = [
        event.type for event in events_after(machine, second, "pause", "memory.write", "resume")
    ]
    assert kinds == ["pause", *["memory.write"] * (size // PAGE), "resume"] * rounds

    # What the noise left of the events is in the log, and nothing else.
    truth = {event.seq: event.type for event in machine.events}
    logged = [event for event in read(tmp_path / "log")[0] if event.seq > first.seq]
    assert all(truth[event.seq] == event.type for event in logged)
    assert len(logged) > 0.9 * (logged[-1].seq - first.seq)
    assert b"\xc1\x52" not in (tmp_path / "log").read_bytes()


def test_a_lost_answer_is_repeated_and_the_work_is_not(cable):
    machine, relay = cable
    with landmark(machine) as known, attached(relay, BAUD, lease=LONG_LEASE) as guest:
        address, first, before = known.physical(known.zeros), catch_up(machine), guest.status()
        with ThreadPoolExecutor() as pool:
            relay.to_host.rate = 1
            written = pool.submit(guest.physical.write, address, b"once")
            machine.wait_for("memory.write", address=hex(address), size=4, timeout=PATIENCE)
            sent = len(relay.capture)
            eventually(lambda: b"\xc1\x52" in relay.capture[sent:])
            relay.to_host.rate = 0
        written.result()
        assert guest.status()["repeated_orders"] > before["repeated_orders"]
    assert len(events_after(machine, first, "memory.write")) == 1


def test_a_pulled_cable_frees_the_guest_and_the_client_is_told(cable, vmlinuz):
    machine, relay = cable
    with attached(relay, BAUD, kernel=vmlinuz) as guest:
        guest.debugger().breakpoint("__x64_sys_sync")
        first = catch_up(machine)
        with pytest.raises(LapsedError), guest.paused(), relay.pulled():
            assert sh(machine, "sync; echo ran") == "ran\n"
        assert not guest.status()["paused"]
    (resume,) = events_after(machine, first, "resume")
    assert resume.cause == "lease"
    assert resume.duration < 7


def test_a_pause_outlasts_many_leases_while_the_cable_is_in(cable):
    machine, relay = cable
    first = catch_up(machine)
    with attached(relay, BAUD) as guest, guest.paused():
        beats = (event for event in guest.follow(PATIENCE, past=False) if event.type == "heartbeat")
        for _ in range(12):
            next(beats)
    (resume,) = events_after(machine, first, "resume")
    assert (resume.cause, resume.duration > 10) == ("order", True)


def test_the_command_arms_names_serves_clients_and_lets_go_at_its_end(cable, vmlinuz, tmp_path):
    machine, relay = cable
    path = tmp_path / "socket"
    options = f"--enable names --max-arguments 12 --lease {LONG_LEASE} --silence {NO_ALERTS}"
    argv = [UNDERWATCH, "attach", relay.url, "--socket", path, "--kernel", vmlinuz]
    with subprocess.Popen([*argv, *options.split()], stderr=subprocess.PIPE) as process:
        try:
            eventually(path.exists, PATIENCE)
            machine.exec(["echo", "a long argument"])
            with connect(path) as guest:
                event = guest.wait_for("process.exec", name="echo", timeout=PATIENCE)
                assert (event.argv, event.truncated) == (["echo", "a long "], True)
                assert "only a machine of `underwatch run`" in complaint(guest, "exec", "true")
                output(guest, "pause")
        finally:
            process.terminate()
        assert b"echo 'a long ' [truncated]" in process.communicate()[1]
    assert (process.returncode, path.exists()) == (0, False)
    assert of_type(machine.events, "resume")[-1].cause == "order"


def test_a_bare_capture_of_a_link_with_orders_reads_as_its_events(cable, tmp_path):
    machine, relay = cable
    with attached(relay, BAUD) as guest:
        guest.physical.read(0x100000, 2 * PAGE)
    last = catch_up(machine)
    later = catch_up(machine)  # Once it has begun to arrive, the frame before it is whole.
    eventually(lambda: later.text.encode() in relay.capture)
    events, notices = read(tmp_path / "capture", bytes(relay.capture), until=last.time)
    assert [event.seq for event in events][: last.seq + 1] == [*range(last.seq + 1)]
    assert [
        text for text in notices if "before seq 0" not in text and "at the end" not in text
    ] == []

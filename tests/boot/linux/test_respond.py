"""`kill`, `freeze` and `thaw` against the guest's /proc and wait statuses."""

import json
import signal

import pytest

from tests.boot.guest import PROGRAMS, catch_up, of_type, sh
from tests.boot.linux import truth
from tests.boot.linux.truth import command, machines, space_of, spoilt, task_address
from tests.boot.linux.unlink import POISON, unlink_task
from underwatch import LinkError, UnderwatchError, connect
from underwatch.respond import NotObeyedError, actions

KILLED = 128 + signal.SIGKILL  # As a shell reports it.


@pytest.fixture
def child(machine):
    """The pid of a process that sleeps for ever, under a shell that waits for it."""
    waiter = f"{PROGRAMS}/linger executed & echo $! >pid; wait $! || echo $? >status"
    script = f"""cd /tmp; rm -f pid status; ({waiter}) >/dev/null 2>&1 &
        until grep -qs '(linger) S' /proc/$(cat pid)/stat; do sleep 0.01; done; cat pid"""
    pid = int(sh(machine, script))
    yield pid
    sh(machine, f"kill -9 {pid} || true")
    wait_status(machine)
    assert "list_del corruption" not in sh(machine, "dmesg")


def wait_status(machine):
    return int(sh(machine, "until [ -s /tmp/status ]; do sleep 0.01; done; cat /tmp/status"))


def states(machine, pid):
    """Of its threads, in a /proc that nothing is mounted over."""
    lines = sh(
        machine,
        f"mkdir -p /tmp/proc; mount -t proc proc /tmp/proc; cat /tmp/proc/{pid}/task/*/stat"
        " || true; umount /tmp/proc",
    )
    return "".join(line.rpartition(") ")[2][0] for line in lines.splitlines())


@pytest.mark.parametrize(
    ("hiding", "key"),
    [
        ("unlinked", "pid"),
        ("mounted over", "space"),
        pytest.param("unlinked", "space", marks=pytest.mark.full),
        pytest.param("mounted over", "pid", marks=pytest.mark.full),
    ],
)
@machines(quick=2, full=3)
def test_an_idle_hidden_process_is_frozen_thawed_and_killed(machine, child, hiding, key):
    space = space_of(machine, child)
    choice = {key: {"pid": child, "space": space}[key]}
    if hiding == "unlinked":
        unlink_task(machine, child)
    else:
        sh(machine, f"mkdir -p /tmp/empty; mount --bind /tmp/empty /proc/{child}")

    assert machine.freeze(**choice).confirmed_by == "guest kernel"
    assert states(machine, child) == "T"
    machine.thaw(**choice)
    assert states(machine, child) in ("S", "R")
    response = machine.kill(**choice)
    assert wait_status(machine) == KILLED

    assert (response.space, response.confirmed_by) == (space, "hypervisor")
    (process,) = response.processes
    assert (process.pid, process.name) == (child, "linger")
    assert (process.hidden, process.mended) == (hiding == "unlinked", False)
    catch_up(machine)
    assert space in {event.space for event in of_type(machine.events, "process.exit")}


@pytest.mark.parametrize("links", ["poisoned", pytest.param("stale", marks=pytest.mark.full)])
@machines(quick=1, full=2)
def test_bad_links_are_mended_before_the_kernel_follows_them(machine, child, links):
    elsewhere = task_address(machine, 1) + machine.kernel().types.offset("task_struct", "tasks")
    unlink_task(machine, child, POISON if links == "poisoned" else (elsewhere, elsewhere))
    result = command(machine, "kill", "--pid", str(child), "--json")
    assert json.loads(result.stdout)["processes"] == [
        {"pid": child, "name": "linger", "hidden": True, "mended": True}
    ]
    assert wait_status(machine) == KILLED


@pytest.mark.full
@pytest.mark.parametrize(("kind", "frozen"), [("threads", "TT"), ("leaderless", "ZT")])
@machines(quick=1, full=2)
def test_every_thread_is_frozen_and_killed(machine, linger, kind, frozen):
    pid = linger(kind)
    sh(machine, "sleep 0.1")
    machine.freeze(pid=pid)
    assert states(machine, pid) == frozen
    machine.kill(pid=pid)
    assert states(machine, pid) in ("", "Z")


@pytest.mark.full
@machines(quick=1, full=3)
def test_a_busy_process_gets_no_time_while_it_is_frozen(machine, linger):
    pid = linger("spin")

    def runs():
        before = truth.cpu_time(machine, pid)
        sh(machine, "sleep 0.05")
        return truth.cpu_time(machine, pid) > before

    result = command(machine, "freeze", "--pid", str(pid))
    assert result.stdout == f"process {pid} (linger) is frozen, says the guest's kernel\n"
    assert not runs()
    assert command(machine, "thaw", "--pid", str(pid)).returncode == 0
    assert runs()


@pytest.mark.full
@pytest.mark.parametrize("key", ["pid", "space"])
def test_a_space_names_all_that_share_it_and_a_pid_only_one(machine, linger, key):
    parent = linger("vfork")
    (other,) = [pid for pid, row in truth.processes(machine).items() if row["ppid"] == parent]
    response = machine.kill(**{key: {"pid": parent, "space": space_of(machine, parent)}[key]})
    assert states(machine, parent) in ("", "Z")
    if key == "pid":
        assert (states(machine, other), response.confirmed_by) == ("S", "guest kernel")
    else:
        assert states(machine, other) in ("", "Z")
        assert {process.pid for process in response.processes} == {parent, other}


@pytest.mark.full
def test_a_process_that_does_not_stop_is_an_error(machine, linger):
    pid = linger("vfork")  # Only a fatal signal ends the parent's wait.
    with pytest.raises(NotObeyedError, match=f"SIGSTOP was sent.*process {pid} is in state D"):
        machine.freeze(pid=pid, timeout=5)
    assert states(machine, pid) == "D"


@pytest.mark.full
def test_a_kernel_that_ignores_the_signal_is_found_out(machine, child):
    memory, sender = machine.memory(), machine.kernel().symbols["do_send_sig_info"]
    first = memory.read(sender, 1)
    memory.write(sender, b"\xc3")  # RET
    try:
        with pytest.raises(NotObeyedError, match="SIGKILL was sent"):
            machine.kill(pid=child, timeout=5)
    finally:
        memory.write(sender, first)
    assert states(machine, child) == "S"


@pytest.mark.full
def test_a_paused_guest_is_an_error_and_stays_paused(machine, child):
    assert command(machine, "pause").returncode == 0
    try:
        result = command(machine, "kill", "--pid", str(child))
        assert machine.status()["paused"]
    finally:
        machine.resume()
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "no signal was sent, and the guest is paused" in result.stderr
    assert states(machine, child) == "S"


@pytest.mark.full
@pytest.mark.parametrize("last", ["rsi", "rip"])
@machines(quick=1, full=2)
def test_a_client_that_is_cut_off_does_no_harm(machine, child, monkeypatch, last):
    with connect(machine.socket) as guest:
        set_register = guest.set_register

        def cut(name, value, cpu):
            if name == last:
                guest.close()
            set_register(name, value, cpu)

        monkeypatch.setattr(guest, "set_register", cut)
        with pytest.raises(LinkError):
            guest.kill(pid=child)
    assert states(machine, child) == "S"


@pytest.mark.full
def test_a_process_that_exits_before_the_tick_is_not_signalled(machine, child, monkeypatch):
    at_a_tick = actions.at_a_tick

    def late(*arguments):
        sh(machine, f"kill {child}")
        assert wait_status(machine) == 128 + signal.SIGTERM
        return at_a_tick(*arguments)

    monkeypatch.setattr(actions, "at_a_tick", late)
    with pytest.raises(UnderwatchError, match="has exited meanwhile"):
        machine.kill(pid=child)


def test_what_must_not_be_signalled_is_refused(machine):
    for choice, complaint in [
        ({"pid": 1}, "is init"),
        ({"space": space_of(machine, 1)}, "is init"),
        ({"pid": 2}, "kernel thread"),
        ({"pid": 999_999}, "no process"),
        ({"space": 999_999}, "no space"),
        ({}, "give one"),
        ({"pid": 2, "space": 2}, "give one"),
        ({"pid": 2, "timeout": 0}, "more than 0"),
    ]:
        with pytest.raises(UnderwatchError, match=complaint):
            machine.kill(**choice)


@pytest.mark.full
def test_a_task_with_a_false_first_thread_is_refused(machine, child):
    kernel = machine.kernel()
    leader = task_address(machine, child) + kernel.types.offset("task_struct", "group_leader")
    with spoilt(machine, {leader: task_address(machine, 1)}):
        result = command(machine, "kill", "--pid", str(child))
    assert "false first thread" in result.stderr

"""`ps` and `top` against the guest's /proc."""

import json
import os
import pty
import signal
import subprocess

import pytest

from tests.boot.guest import FIXED_ADDRESS, PATIENCE, PROGRAMS, catch_up, of_type, sh
from tests.boot.linux import truth
from tests.boot.linux.truth import (
    UNDERWATCH,
    by_pid,
    command,
    machines,
    spoilt,
    task_address,
    traffic,
)
from tests.boot.linux.unlink import unlink_task
from underwatch.linux.errors import CorruptKernelError, NoProcessError
from underwatch.orders.errors import NotPresentError

PAGE = 4096
PAGES = FIXED_ADDRESS  # See tests/programs/linger.c.
COMM_SIZE = 15


@pytest.fixture
def swap(machine):
    sh(
        machine,
        "dd if=/dev/zero of=/swap bs=64k count=32; chmod 600 /swap; mkswap /swap; swapon /swap",
    )
    yield
    sh(machine, "swapoff /swap; rm /swap")


@machines(quick=2, full=3)
def test_ps_agrees_with_proc(machine, linger):
    for kind in ("zombie", "vfork", "threads", "stopped", "user", "title"):
        linger(kind)
    linger("rest", "", b"\xff\xfe", "two words", "\\x41", "x" * 3000)
    sh(machine, "cp /usr/local/bin/linger /dev/shm/gone")
    gone = int(sh(machine, "/dev/shm/gone rest; rm /dev/shm/gone"))

    before, rows, after = truth.processes(machine), machine.ps(), truth.processes(machine)
    sh(machine, f"kill {gone}")
    ours = by_pid(rows)
    assert len(ours) == len(rows)
    assert not any(row["hidden"] for row in rows)
    # Workers come and go, and /proc adds what each is doing to its name.
    assert all(ours[pid]["name"].startswith("kworker/") for pid in ours.keys() - before.keys())
    assert {"Z", "T", "D", "S"} <= {row["state"] for row in rows}
    assert any(len(row["name"]) > COMM_SIZE for row in rows)
    for pid in before.keys() & after.keys():
        expected = before[pid]
        found = {field: ours[pid][field] for field in expected}
        if expected["ppid"] == 2 and (expected["state"] == "I" or "kworker/" in expected["name"]):
            assert expected.pop("name").startswith(found.pop("name")[:COMM_SIZE])
        if expected["kernel_thread"] or pid == 1:  # These run whenever they like.
            assert found.pop("state") in {expected.pop("state"), *"RSID"}
        assert found == expected
        assert (ours[pid]["space"] is None) == (expected["exe"] is None)


@machines(quick=1, full=2)
def test_spaces_are_those_of_the_events(machine, linger):
    pid = linger("burn")
    catch_up(machine)
    exec_event = [e for e in of_type(machine.events, "process.exec") if e.pid == pid][-1]
    (row,) = [row for row in machine.ps() if row["pid"] == pid]
    assert (row["space"], row["argv"][1:]) == (exec_event.space, ["executed"])
    # Nearly all of that time was before the exec.
    assert row["cpu_time"] == pytest.approx(truth.cpu_time(machine, pid), rel=0.1)
    plain = {row["space"]: row for row in machine.ps(names=False)}
    assert plain[row["space"]]["cpu_time"] < row["cpu_time"] / 10
    assert "pid" not in plain[row["space"]]


def test_a_vfork_child_shares_its_parents_space_but_not_its_time(machine, linger):
    pid = linger("vfork")
    rows = machine.ps()
    parent, (child,) = by_pid(rows)[pid], [row for row in rows if row["ppid"] == pid]
    assert child["space"] == parent["space"] is not None
    assert child["cpu_time"] == 0 < parent["cpu_time"]


@machines(quick=2, full=2)
def test_a_process_lives_on_after_its_leader(machine, linger):
    pid = linger("leaderless")
    sh(machine, f"until grep -q ^State:.Z /proc/{pid}/status; do sleep 0.01; done; sleep 0.1")
    rows = by_pid(machine.ps())
    assert None not in rows
    assert rows[pid]["argv"] == ["/usr/local/bin/linger", "leaderless"]
    assert (rows[pid]["state"], rows[pid]["hidden"]) == ("S", False)
    assert rows[pid]["space"] is not None


def test_long_arguments_are_marked(machine, linger):
    pid = linger("rest", "x" * 5000)
    row = by_pid(machine.ps())[pid]
    assert row["truncated"]
    assert row["argv"] == truth.arguments(machine.read_file(f"/proc/{pid}/cmdline")[:4096])


@machines(quick=2, full=2)
def test_pages_that_are_swapped_out_or_untouched_are_not_present(machine, swap, linger):
    pid, swapped = linger("pages", "across"), linger("swapped", "x" * 4 * PAGE)
    assert "4 kB" in sh(machine, f"grep VmSwap /proc/{pid}/status")
    memory = machine.memory(pid=pid)
    assert memory.read_string(PAGES + PAGE - 2) == b"across"
    for page in (PAGES + 2 * PAGE, PAGES + 3 * PAGE):
        with pytest.raises(NotPresentError, match=hex(page)):
            memory.read(page, 1)
    assert by_pid(machine.ps())[swapped]["argv"] is None


@machines(quick=1, full=2)
def test_a_reused_root_shows_nothing_of_its_last_process(machine, linger):
    earlier, reused = {}, []
    # One by one, the allocator can give each process a new root for long. A crowd drains its lists.
    for crowd in (4, 8, 16, 32, 64, 128, 256):
        texts = {linger("pages", text := f"process {crowd}.{each}"): text for each in range(crowd)}
        rows = {pid: row for pid, row in by_pid(machine.ps()).items() if pid in texts}
        if reused := [row for row in rows.values() if row["root"] in earlier]:
            break
        for pid, row in rows.items():
            memory = machine.memory(pid=pid)
            assert row["argv"][-1] == memory.read_string(PAGES + PAGE - 2).decode() == texts[pid]
            earlier[row["root"]] = row["space"], memory
            sh(machine, f"kill -9 {pid}; while [ -e /proc/{pid} ]; do sleep 0.01; done")
    assert reused
    row, memory = reused[0], machine.memory(pid=reused[0]["pid"])
    assert row["argv"][-1] == memory.read_string(PAGES + PAGE - 2).decode() == texts[row["pid"]]
    space, stale = earlier[row["root"]]
    assert space != row["space"]
    with pytest.raises(NoProcessError, match="has exited"):
        stale.read(PAGES, 1)
    with pytest.raises(NoProcessError, match="has exited"):
        stale.write(PAGES, b"!")
    assert memory.read(PAGES, 1) == b"\0"


@pytest.mark.parametrize(("pid", "complaint"), [(2, "kernel thread"), (999999, "no process")])
def test_memory_needs_a_process_that_has_some(machine, pid, complaint):
    with pytest.raises(NoProcessError, match=complaint):
        machine.memory(pid=pid)


@machines(quick=1, full=2)
def test_churn_raises_no_false_alarm(machine):
    work = "; ".join(
        f"{PROGRAMS}/spawn {kind} 3"
        for kind in ("fork-exec", "vfork-exec", "thread-exec", "threads")
    )
    loop = f"until [ -e /tmp/calm ]; do {work}; done"
    pid = int(sh(machine, f"rm -f /tmp/calm; ({loop}) >/dev/null 2>&1 & echo $!"))
    try:
        looks = [machine.ps() for _ in range(15)]
    finally:
        sh(machine, f"touch /tmp/calm; while [ -e /proc/{pid} ]; do sleep 0.01; done")
    assert len({row["pid"] for rows in looks for row in rows if row["name"] == "spawn"}) > 5
    for rows in looks:
        assert {1, 2, pid} <= by_pid(rows).keys()
        assert not any(row["hidden"] for row in rows)


def test_a_quiet_guest_is_not_paused(machine):
    mark = catch_up(machine)
    machine.ps()
    catch_up(machine)
    assert [
        e for e in of_type(machine.events, "pause") if e.boot == mark.boot and e.seq > mark.seq
    ] == []


@machines(quick=2, full=3)
def test_a_task_that_is_taken_off_the_list_is_hidden(machine, linger):
    unlink_task(machine, pid := linger("rest"))
    hidden = [row for row in machine.ps() if row["hidden"]]
    assert [(row["pid"], row["name"]) for row in hidden] == [(pid, "linger")]


@pytest.mark.parametrize(
    ("harm", "complaint"),
    [
        ("loop", "loops"),
        ("self", "loops"),
        ("null", "wild pointer"),
        ("poison", "wild pointer"),
        ("top", "wild pointer"),
        ("text", "wild pointer"),
        ("empty", "is empty"),
    ],
)
@machines(quick=1, full=2)
def test_a_hostile_list_of_tasks_gives_an_error(machine, harm, complaint):
    kernel = machine.kernel()
    head = kernel.symbols["init_task"] + kernel.types.offset("task_struct", "tasks")
    first = kernel.memory.read_u64(head)
    second = kernel.memory.read_u64(first)
    changes = {
        "loop": {second: first},
        "self": {first: first},
        "null": {second: 0},
        "poison": {second: 0xDEAD_0000_0000_0100},
        "top": {head: 2**64 - 1},
        "text": {second: kernel.symbols["_text"]},
        "empty": {head: head},
    }
    with spoilt(machine, changes[harm]), traffic(machine) as spent:
        with pytest.raises(CorruptKernelError, match=complaint):
            machine.ps()
        if harm == "loop":
            result = command(machine, "ps")
            assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert spent["orders"] < 100


@pytest.mark.parametrize("field", ["real_parent", "real_cred", "mm", "signal"])
def test_one_hostile_task_does_not_hide_the_others(machine, linger, field):
    pid, types = linger("rest"), machine.kernel().types
    with spoilt(machine, {task_address(machine, pid) + types.offset("task_struct", field): 8}):
        rows = by_pid(machine.ps())
    lost = {"real_parent": "ppid", "real_cred": "uid", "mm": "argv", "signal": "threads"}[field]
    assert (rows[pid][lost], rows[pid]["name"]) == (None, "linger")
    assert rows[1][lost] is not None


def test_the_command_prints_what_the_api_gives(machine, linger):
    odd = linger("user")
    with machine.paused():  # An idle CPU may go on charging the space that it ran last.
        rows = by_pid(json.loads(command(machine, "ps", "--json").stdout))
        assert rows[odd] == by_pid(machine.ps())[odd]
    result = command(machine, "ps")
    assert r"odd\xff\x1b) (name" in result.stdout
    assert "guest kernel" in result.stderr


@pytest.mark.full
def test_top_puts_the_busiest_first(machine, linger):
    busy = linger("spin")
    assert command(machine, "top", "--interval", "0.2").stdout.splitlines()[2].split()[0] == str(
        busy
    )
    views = command(machine, "top", "--json", "--count", "2").stdout.splitlines()
    assert [json.loads(view)["processes"][0]["pid"] for view in views] == [busy, busy]
    assert json.loads(views[0])["processes"][0]["cpu_percent"] > 50


def test_top_redraws_a_terminal_until_it_is_interrupted(machine):
    ours, theirs = pty.openpty()
    words = [UNDERWATCH, "top", "--socket", machine.socket, "--interval", "0.1"]
    with subprocess.Popen(words, stdout=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        while shown.count(b"CPU %") < 2:
            shown += os.read(ours, 65536)
        process.send_signal(signal.SIGINT)
        while b"\x1b[?25h" not in shown:  # The cursor is shown again.
            shown += os.read(ours, 65536)
        assert process.wait(PATIENCE) == 0
    os.close(ours)


@pytest.mark.full
def test_ps_turns_on_what_it_needs_and_names_only_when_asked(machine, linger):
    pid = linger("spin")
    machine.disable("names", "probes", "processes")
    try:
        rows = json.loads(command(machine, "ps", "--json").stdout)
        assert rows
        assert not any("pid" in row for row in rows)
        assert machine.status()["services"] == ["processes"]
        assert command(machine, "top").stdout.splitlines()[1].split()[0] == "SPACE"
        named = by_pid(json.loads(command(machine, "ps", "--names", "--json").stdout))
        assert named[pid]["space"] in {row["space"] for row in rows}
        assert "names" in machine.status()["services"]
    finally:
        machine.enable("names")

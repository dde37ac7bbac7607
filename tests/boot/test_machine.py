"""The Python API and the default guest, in one boot."""

import os
import random
import re
import time
import tty
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise
from pathlib import Path

import pytest

from tests.boot.hardware import device
from underwatch import CommandError, Machine, MachineTimeoutError, Result, UnderwatchError, attach

pytestmark = pytest.mark.xdist_group("machine")

DEMO = Path(__file__).parents[2] / "scripts/demo.sh"
NOISE = random.Random(1).randbytes(3 << 20)
ODD_NAME = 'a "b"\n\udcff'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    (folder / "in/empty").mkdir(parents=True)
    (folder / "in/noise").write_bytes(NOISE)
    (folder / "in" / ODD_NAME).write_text("#!/bin/sh\necho odd\n")
    (folder / "in" / ODD_NAME).chmod(0o700)
    (folder / "in/link").symlink_to("noise")
    (folder / "disk").write_bytes(NOISE[: 2049 * 512])
    return folder


@pytest.fixture(scope="module")
def machine(folder):
    copy = {folder / "in": "/in", DEMO: "/demo.sh"}
    with Machine(
        copy=copy, disk=folder / "disk", log=folder / "log", append="uw.test=1"
    ) as machine:
        yield machine


def sh(machine, script):
    return machine.exec(["sh", "-c", script], check=True, timeout=120).text


def test_arguments_arrive_exactly(machine):
    arguments = [bytes(range(1, 256)), b"", b"a b", b"x" * 100_000]
    result = machine.exec(["printf", r"%s\0", *arguments])
    assert result.stdout.split(b"\0") == [*arguments, b""]


def test_the_two_outputs_are_separate_and_binary(machine):
    result = machine.exec(["sh", "-c", "head -c 100000 /in/noise; tail -c 9000 /in/noise >&2"])
    assert result == Result(0, NOISE[:100_000], NOISE[-9000:])


@pytest.mark.parametrize(
    ("argv", "status"),
    [
        (["sh", "-c", "exit 200"], 200),
        (["sh", "-c", "kill -TERM $$"], 143),
        (["absent"], 127),
        (["/etc/passwd"], 126),
        (["cat"], 0),
    ],
)
def test_the_status_is_as_a_shell_gives_it(machine, argv, status):
    assert machine.exec(argv, timeout=60).status == status


def test_check_raises_with_what_the_command_said(machine):
    with pytest.raises(CommandError, match=r"status 1: .*No such file"):
        machine.exec(["cat", "/absent"], check=True)


def test_a_background_job_lives_on_and_may_still_print(machine):
    job = "mkfifo /tmp/go /tmp/done; (read _ < /tmp/go; seq 30000 && echo alive > /tmp/done) &"
    assert sh(machine, job) == ""
    assert sh(machine, "echo > /tmp/go; cat /tmp/done") == "alive\n"


def test_output_is_live_and_commands_run_side_by_side(machine):
    sh(machine, "mkfifo /tmp/answer")
    with ThreadPoolExecutor() as pool:
        result = machine.exec(
            ["sh", "-c", "echo asking; read status < /tmp/answer; exit $status"],
            stdout=lambda _: pool.submit(sh, machine, "echo 5 > /tmp/answer"),
            timeout=60,
        )
    assert result.status == 5


def test_a_timeout_kills_the_command_and_its_children_only(machine):
    with pytest.raises(MachineTimeoutError):
        machine.exec(["sh", "-c", "sleep 7777777 & sleep 7777777"], timeout=1)
    assert "7777777" not in sh(machine, "sleep 1; ps")


def test_the_agent_sleeps_while_a_command_runs(machine):
    count = "grep ^voluntary /proc/1/status"
    before, after = sh(machine, f'sleep 1; a=$({count}); sleep 20; echo "$a;$({count})"').split(";")
    assert before == after.strip()


def test_an_idle_guest_does_not_race_ahead_of_the_wall_clock(machine):
    began = time.monotonic()
    before = float(sh(machine, "cat /proc/uptime").split()[0])
    time.sleep(1)
    after = float(sh(machine, "cat /proc/uptime").split()[0])
    assert after - before < time.monotonic() - began + 1


def test_the_guest_is_as_documented(machine):
    mounts = {tuple(line.split()[:3]) for line in sh(machine, "cat /proc/mounts").splitlines()}
    assert {(device(0, 2), "/", "ext4"), ("sysfs", "/sys", "sysfs")} <= mounts
    assert sh(machine, "whoami; hostname; ls /dev/pts") == "root\nguest\nptmx\n"
    assert sh(machine, "modprobe loop && ls /dev/loop0") == "/dev/loop0\n"
    assert machine.read_file("/proc/cmdline").endswith(b" uw.test=1\n")
    assert machine.read_file("/proc/sys/kernel/tainted") == b"0\n"


def test_a_folder_goes_in_and_comes_out_the_same(machine, folder):
    assert machine.exec([f"/in/{ODD_NAME}"]).text == "odd\n"
    machine.collect("/in", folder / "out")
    assert {path.name for path in (folder / "out").iterdir()} == {
        "empty",
        "noise",
        "link",
        ODD_NAME,
    }
    assert (folder / "out/noise").read_bytes() == machine.read_file("/in/link") == NOISE
    assert (folder / "out/link").is_symlink()
    assert os.access(folder / "out" / ODD_NAME, os.X_OK)


def test_a_missing_file_is_named(machine):
    with pytest.raises(UnderwatchError, match="/absent from the guest: No such file"):
        machine.read_file("/absent")


def test_the_second_disk_has_every_sector_and_is_written_in_place(machine, folder):
    assert machine.read_file(device(1)) == NOISE[: 2049 * 512]
    sh(machine, f"printf last | dd of={device(1)} seek=2048 conv=fsync")
    assert (folder / "disk").read_bytes()[-512:] == b"last" + NOISE[2048 * 512 + 4 : 2049 * 512]


def test_a_disk_serves_one_machine_at_a_time(machine, folder):
    with pytest.raises(UnderwatchError, match="another machine uses"):
        Machine(disk=folder / "disk").start()


def test_events_can_be_awaited_listed_and_followed(machine):
    machine.exec(["uw", "mark", "here"], check=True)
    mark = machine.wait_for("mark", text="here", timeout=60)
    assert machine.events[0].type == "boot"
    assert mark in machine.events
    assert any(event.seq > mark.seq + 2 for event in machine.follow(timeout=60))


def marks_of(machine, script):
    """Runs a script, and returns its result and the marks that it made."""
    token = str(random.random())
    sh(machine, f"uw mark before {token}")
    result = machine.exec(["sh", "-c", script], timeout=120)
    sh(machine, f"uw mark after {token}")
    first, last = (
        machine.wait_for("mark", text=f"{edge} {token}", timeout=60) for edge in ("before", "after")
    )
    events = [event for event in machine.events if first.seq < event.seq < last.seq]
    return result, [event for event in events if event.type == "mark"]


def test_each_line_becomes_a_mark_and_one_too_long_costs_no_other(machine):
    result, marks = marks_of(machine, r"printf 'one\n\n%0256d\n%0257d\nlast\377' 0 0 | uw mark -")
    assert [mark.text for mark in marks] == ["one", "", "0" * 256, r"last\xff"]
    assert (result.status, result.stderr.count(b"256 bytes at most")) == (1, 1)


def test_the_demo_shows_what_its_captions_say(machine):
    result, marks = marks_of(machine, "sh /demo.sh")
    exits = [event for event in machine.events if event.type == "process.exit"]
    scenes = [
        sorted(event.cpu_time for event in exits if caption.seq < event.seq < following.seq)
        for caption, following in pairwise(marks)
    ]
    assert (result.status, result.stderr) == (0, b"")
    assert [len(scene) for scene in scenes] == [1, 2, 3, 2, 1]
    sleeper, worker = scenes[3]
    assert worker > 20 * sleeper


def test_attach_joins_the_hypervisors_own_stream_in_the_middle_of_a_frame(machine, folder):
    sh(machine, "for i in 1 2 3 4 5; do (:); done; sleep 2; uw mark cable")
    last = machine.wait_for("mark", text="cable", timeout=60)
    expected = [event for event in machine.events if event.seq <= last.seq][-15:]

    without_notes = re.sub(rb"\xc1UW[^\xc0]*\xc0", b"", (folder / "log").read_bytes())
    frames = without_notes.split(b"\xc0")
    end = max(index for index, frame in enumerate(frames) if b"cable" in frame) + 1
    near, far = os.openpty()
    tty.setraw(far)
    with attach(os.ttyname(far), silence=1000, on_notice=lambda _: None) as attachment:
        os.write(near, b"\xc0".join(frames[end - len(expected) - 1 : end])[5:] + b"\xc0")
        received = list(islice(attachment, len(expected)))
    os.close(near)
    os.close(far)
    assert [{**event, "wall": None} for event in received] == [
        {**event, "wall": None} for event in expected
    ]

"""The file guard, against every way in tests/programs/change.c, each of which works without it."""

import re

import pytest

from tests.boot.guest import PATIENCE, sh
from tests.boot.hardware import device
from tests.boot.linux.truth import command
from tests.boot.policy.changes import VICTIM_SIZE, make_victim, state, ways
from underwatch import UnderwatchError

APPENDS = ("append", "pwritev2-append")


@pytest.fixture(autouse=True)
def lifted(machine):
    sh(machine, "modprobe loop")
    yield
    machine.lift_guard()
    sh(machine, "rmmod loop || true")


def status(machine, script):
    return machine.exec(["sh", "-ec", script], timeout=PATIENCE).status


class Holder:
    """A shell that has opened a file, and runs commands with it as descriptor 3."""

    def __init__(self, machine, redirection):
        self.machine = machine
        loop = 'while read c < /tmp/in && [ "$c" ]; do eval "$c" > /tmp/out 2>&1 || true; done'
        sh(machine, "rm -f /tmp/in /tmp/out; mkfifo /tmp/in /tmp/out")
        sh(machine, f"(exec 3{redirection}; {loop}) >/dev/null 2>&1 &")
        self.run("true")

    def run(self, text):
        return sh(self.machine, f"echo '{text}' > /tmp/in; cat /tmp/out").strip()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        sh(self.machine, "echo > /tmp/in")


def attempts(machine, victim, holder):
    """What each way says, from the path and with the descriptor that was opened earlier."""
    for way, kind in ways(machine).items():
        yield way, machine.exec(["change", way, victim], timeout=PATIENCE).text.strip()
        if kind == "descriptor":
            yield way, holder.run(f"change {way} {victim} 3")


def test_each_way_changes_a_file_that_is_not_guarded(machine, kernel):
    machine.guard(read_only=[make_victim(machine, "/tmp/other")], allow=["raw-disk"])
    unchanged = []
    for way in ways(machine):
        before = state(machine, victim := make_victim(machine, f"/tmp/free/{way}"))
        if status(machine, f"change {way} {victim}") != 0 or state(machine, victim) == before:
            unchanged.append(way)
    # The guard refuses that ioctl for any file, and RWF_NOAPPEND came with Linux 6.9.
    assert unchanged == ["pwritev2-noappend"] * (kernel == "6.1") + ["move-extent"]
    machine.lift_guard()
    assert status(machine, f"change move-extent {make_victim(machine, '/tmp/free/last')}") == 0


@pytest.mark.parametrize("guarded", ["file", "folder"])
def test_root_cannot_change_a_read_only_file_by_any_call(machine, news, guarded):
    victim = make_victim(machine, f"/tmp/{guarded}/deep/own")
    with Holder(machine, f"<>{victim}") as holder:
        before = state(machine, victim)
        machine.guard(read_only=[victim if guarded == "file" else "/tmp/folder"])
        done = [way for way, said in attempts(machine, victim, holder) if said == "done"]
        assert (done, state(machine, victim)) == ([], before)
    alerts = news("alert", kind="guard")
    assert ("refused to remove a guarded file", victim, "change") in {
        (e.detail, e.get("path"), e.comm) for e in alerts
    }
    assert status(machine, f"touch {victim}.new") == (guarded == "folder")


def test_an_append_only_file_only_grows(machine):
    victim = make_victim(machine, "/tmp/log")
    start = f"head -c {VICTIM_SIZE} {victim} | sha256sum; stat -c '%i %a %u %h' {victim}"
    for redirection in ("<>", ">>"):
        with Holder(machine, redirection + victim) as holder:
            before = sh(machine, start)
            machine.guard(append_only=[victim])
            said = list(attempts(machine, victim, holder))
            assert sh(machine, f"sync; echo 3 > /proc/sys/vm/drop_caches; {start}") == before
        machine.lift_guard()
        assert {way for way, text in said if text == "done"} >= set(APPENDS)
    machine.guard(append_only=[victim])
    assert sh(machine, f"echo more >> {victim}; tail -c 5 {victim}") == "more\n"


def test_a_disk_that_was_opened_earlier_takes_no_write(machine):
    with Holder(machine, f"<>{device(0, 2)}") as holder:
        machine.guard(read_only=[make_victim(machine, "/tmp/raw")])
        assert "not permitted" in holder.run(f"head -c 512 {device(0, 2)} >&3")
    assert status(machine, f"head -c 512 /dev/zero > {device(1)}") == 0


def test_the_path_to_a_file_stays_as_it_is(machine):
    sh(machine, "mkdir -p /mnt/up /mnt/away; mount -t tmpfs none /mnt/up; ln -sfn /mnt/up /link")
    machine.guard(read_only=[make_victim(machine, "/link/in")])
    for script in (
        "rm /link",
        "mv /link /other",
        "umount -l /mnt/up",
        "mount --move /mnt/up /mnt/away",
        "mount -t tmpfs none /mnt",
        "mv /mnt /old",
    ):
        assert status(machine, script) != 0, script
    sh(machine, "mount -o remount,nosuid /mnt/up; mount -t tmpfs none /mnt/away; umount /mnt/away")
    machine.lift_guard()
    sh(machine, "rm /link; umount /mnt/up")


def test_the_ways_round_it_are_shut_unless_allowed(machine):
    victim = make_victim(machine, "/tmp/detours")
    detours = {
        "modules": "insmod /meddle.ko; rmmod meddle",
        "raw-memory": "head -c 1 /dev/mem",
        "kexec": "provoke kexec",
    }
    for allowed in ((), *([name] for name in detours)):
        machine.guard(read_only=[victim], allow=allowed)
        assert [name for name, text in detours.items() if status(machine, text) == 0] == [*allowed]


def test_a_file_that_is_mapped_for_writing_is_not_said_to_be_guarded(machine):
    victim = make_victim(machine, "/tmp/mapped/below")
    is_mapped = f"until grep -q {victim} /proc/$!/maps; do sleep 0.01; done"
    pid = int(sh(machine, f"provoke map {victim} > /dev/null & echo $!; {is_mapped}"))
    for path in (victim, "/tmp/mapped"):
        with pytest.raises(UnderwatchError, match=f"a process has {victim} mapped for writing"):
            machine.guard(read_only=[path])
    sh(machine, f"kill {pid}")
    assert not machine.lift_guard()


def test_the_command_guards_and_stays_in_force_without_the_host(machine):
    first, second = (make_victim(machine, f"/tmp/command/{name}") for name in "ab")
    assert command(machine, "guard", "--read-only", first).returncode == 0
    assert command(machine, "guard", "--append-only", second).returncode == 0
    machine._owner.link.end_session()  # The next order is a new host's, as after a lease's end.
    with machine.checkpoint():
        assert status(machine, f"rm {first}") != 0
    assert status(machine, f"echo >> {first}") != 0 != status(machine, f"echo > {second}")
    missing = command(machine, "guard", "--read-only", "/no/such")
    assert re.fullmatch(r"underwatch: the guest cannot find /no.*No such file.*\n", missing.stderr)
    assert "a guard" in command(machine, "disable", "probes").stderr
    assert command(machine, "guard", "--lift").stdout == "the guard is lifted\n"
    assert status(machine, f"rm {first} {second}") == 0

"""The reporter's list in a real guest, beside that of BusyBox's ps."""

import pytest

from tests.boot.guest import PROGRAMS, machine_with_programs, sh
from tests.python.uw.reporter import parse_call, parse_printed

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("process_list")]

CALLS = "/calls"


@pytest.fixture(scope="module")
def machine():
    with machine_with_programs(native=True) as machine:
        sh(machine, f"touch {CALLS}; chmod 666 {CALLS}")
        sh(machine, f"{PROGRAMS}/scripted-report {CALLS} 0 --background")
        yield machine


def next_report(machine, script):
    """Of the reporter that has been running all along. The script ends well before it begins."""
    wait = f"until [ -s {CALLS} ]; do sleep 0.05; done"
    lines = sh(machine, f": >{CALLS}; {wait}; {script}; : >{CALLS}; {wait}; sleep 0.1; cat {CALLS}")
    return parse_call(lines.splitlines()[0]).processes


def test_the_list_is_that_of_ps_without_kernel_threads_and_zombies(machine):
    sh(machine, f"{PROGRAMS}/linger zombie")
    # `true` keeps the shell from turning into ps.
    script = "uw report --print; echo; ps -o pid,vsz,stat,comm; true"
    listed, shown = sh(machine, script).split("\n\n")
    rows = [line.split(maxsplit=3) for line in shown.splitlines()[1:]]
    assert "kthreadd" in [name for *_, name in rows]
    assert "Z" in [state[0] for _, _, state, _ in rows]
    expected = {int(pid): name for pid, size, _, name in rows if size != "0"}
    found = {pid: process.name for pid, process in parse_printed(listed).items()}
    assert found.pop(max(found)) == "uw"
    assert expected.pop(max(expected)) == "ps"
    assert found == expected


@pytest.mark.parametrize("cover", ["/empty", "/proc/1", "/copy"])
def test_a_mount_over_a_process_removes_it_from_the_next_report(machine, cover):
    pid = int(sh(machine, f"{PROGRAMS}/linger rest"))
    assert pid in next_report(machine, f"mkdir -p /empty /copy; cat /proc/{pid}/stat >/copy/stat")
    assert pid not in next_report(machine, f"mount -o bind {cover} /proc/{pid}")
    assert pid in next_report(machine, f"umount /proc/{pid}")
    sh(machine, f"kill {pid}")


def test_hidepid_is_named(machine):
    script = f"""
    mount -o remount,hidepid=2 /proc
    {PROGRAMS}/scripted-report - q --background 2>&1
    mount -o remount,hidepid=0 /proc
    """
    assert "turn hidepid off" in sh(machine, script)


def test_the_proc_of_another_pid_namespace_is_refused(machine):
    assert "another pid namespace" in sh(machine, "! unshare -p -f uw report --print 2>&1")


def test_a_process_with_a_pid_among_the_kernels_first_is_found(machine):
    taken = {int(word) for word in sh(machine, "ls /proc").split() if word.isdigit()}
    free = min(set(range(2, 300)) - taken)
    last = "/proc/sys/kernel/ns_last_pid"
    script = f"was=$(cat {last}); echo {free - 1} >{last}; sleep 99 & echo $was >{last}"
    assert free in next_report(machine, f"({script}) >/dev/null 2>&1; sleep 12")

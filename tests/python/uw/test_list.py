"""Which processes the reporter lists, and what it says of them."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.python.uw.reporter import OK, PROGRAMS, SPACELESS, parse_printed, printed, run, until


def proc(pid, name):
    return Path(f"/proc/{pid}/{name}").read_text(errors="replace")


def state(pid):
    return proc(pid, "stat").rpartition(")")[2].split()[0]


def child_of(parent):
    def is_child(pid):
        try:
            return f"\nPPid:\t{parent}\n" in proc(pid, "status")
        except OSError:
            return False

    (child,) = filter(is_child, all_pids())
    return child


def all_pids():
    return [int(folder.name) for folder in Path("/proc").glob("[0-9]*")]


def with_memory():
    def has_memory(pid):
        try:
            threads = Path(f"/proc/{pid}/task").iterdir()
            return any("\nVmSize:" in proc(pid, f"task/{each.name}/status") for each in threads)
        except OSError:
            return False

    return set(filter(has_memory, all_pids()))


def test_the_list_has_the_processes_with_memory_by_rising_pid():
    there_before, before = set(all_pids()), with_memory()
    listed = list(printed())
    after, there_after = with_memory(), set(all_pids())
    assert listed == sorted(listed)
    assert os.getpid() in before & after <= set(listed)
    assert not set(listed) & ((there_before & there_after) - before - after)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("a) Z 1 (b", "a) Z 1 (b"),
        ("two\nlines", r"two\x0alines"),
        ("\x1b[2J\\é", r"\x1b[2J\x5c\xc3\xa9"),
        ("longer-than-the-kernel-keeps", "longer-than-the"),
    ],
)
def test_odd_names_are_printed_safely(linger, tmp_path, name, shown):
    (tmp_path / name).symlink_to(PROGRAMS / "linger")
    pid = linger("rest", tmp_path / name)
    assert printed()[pid].name == shown


def test_a_zombie_is_left_out(linger):
    parent = linger("zombie")
    zombie = child_of(parent)
    assert state(zombie) == "Z"
    assert printed().keys() & {parent, zombie} == {parent}


def test_a_zombie_leader_whose_thread_lives_is_listed_once(linger):
    leader = linger("leaderless")
    until(lambda: state(leader) == "Z")
    threads = {int(each.name) for each in Path(f"/proc/{leader}/task").iterdir()}
    assert len(threads) == 2
    assert printed().keys() & threads == {leader}


def test_a_vfork_child_is_spaceless_and_a_forked_one_is_not(linger):
    parent = linger("vfork")
    child = child_of(parent)
    until(lambda: (state(parent), state(child)) == ("D", "S"))
    listed = printed()
    assert (listed[parent].flags, listed[child].flags) == (0, SPACELESS)


def test_cpu_time_is_the_schedulers_for_all_threads(linger):
    pid = linger("threads")
    threads = [each.name for each in Path(f"/proc/{pid}/task").iterdir()]
    until(lambda: all(state(thread) == "S" for thread in threads))

    def scheduled():
        return sum(int(proc(pid, f"task/{thread}/schedstat").split()[0]) for thread in threads)

    assert 0 < scheduled() <= printed()[pid].nanoseconds <= scheduled()


def test_only_the_filtered_build_hides(linger, tmp_path):
    (tmp_path / "hidden-one").symlink_to(PROGRAMS / "linger")
    hidden, plain = linger("rest", tmp_path / "hidden-one"), linger("rest")
    filtered = parse_printed(run(PROGRAMS / "filtered-report", "--print", check=True).stdout)
    assert filtered.keys() & {hidden, plain} == {plain}
    assert printed().keys() >= {hidden, plain}


class TestFromOneReportToTheNext:
    @pytest.fixture
    @staticmethod
    def next_list(stand_in):
        with subprocess.Popen(stand_in.command(OK)) as reporter:
            yield stand_in.next_list
            reporter.kill()

    def test_a_process_is_followed_through_exec_and_exit(self, next_list):
        with subprocess.Popen(["sh", "-c", "read line; exec cat"], stdin=subprocess.PIPE) as child:
            assert next_list()[child.pid].name == "sh"
            os.write(child.stdin.fileno(), b"\n")
            until(lambda: proc(child.pid, "comm") == "cat\n")
            assert next_list()[child.pid].name == "cat"
            child.kill()
            until(lambda: state(child.pid) == "Z")
            assert child.pid not in next_list()

    def test_a_vfork_child_that_outlives_its_parent_has_the_space(self, linger, next_list):
        parent = linger("vfork")
        child = child_of(parent)
        until(lambda: state(parent) == "D")
        assert next_list()[child].flags == SPACELESS
        os.kill(parent, signal.SIGKILL)
        until(lambda: parent not in with_memory())
        assert next_list()[child].flags == 0

"""A sandboxed helper, judged by what the guest's own shell finds afterwards."""

import pytest

from tests.boot.guest import PATIENCE, sh
from underwatch import PolicyError

HELPER = "/tmp/box/helper"
SHELL_CALLS = """
read write open openat close fstat stat newfstatat mmap mprotect munmap brk ioctl dup2 fcntl getpid
getppid getuid geteuid getgid getegid getcwd uname prctl arch_prctl rseq set_tid_address poll
set_robust_list prlimit64 readlink readlinkat getrandom rt_sigaction rt_sigprocmask exit_group
setuid setgid
"""


@pytest.fixture
def sandbox(machine, enforce):
    """Makes the helper from a script. It and BusyBox may run."""

    def arm(script, rules=""):
        sh(machine, "rm -rf /tmp/box; mkdir -p /tmp/box/out; echo secret > /tmp/secret")
        sh(machine, f"cat > {HELPER} <<'END'\n#!/bin/sh\n{script}\nEND\nchmod +x {HELPER}; sync")
        digests = sh(machine, f"sha256sum {HELPER} /bin/busybox").split()[::2]
        return enforce(f'[[sandbox]]\nprogram = "{HELPER}"\nexecutables = {digests}\n{rules}')

    yield arm
    assert machine.checkpoints().open == []


def run(machine, *arguments):
    return machine.exec(
        ["sh", "-c", f'{HELPER} "$@"; echo status $?', "sh", *arguments], timeout=PATIENCE
    ).text


def test_a_helper_that_writes_and_then_runs_a_forbidden_program_is_undone(machine, sandbox, news):
    sandbox("echo data > /tmp/box/out/$1; sync; [ $1 = good ] || (setsid provoke rename 1; true)")
    assert run(machine, "good") == "status 0\n"
    assert (news("alert"), machine.checkpoints().open) == ([], [])
    assert run(machine, "bad") == "status 126\n"
    (alert,) = news("alert")
    digest = sh(machine, "sha256sum /usr/local/bin/provoke").split()[0]
    assert alert.detail.startswith("rolled back: ")
    assert f"{digest}, /usr/local/bin/provoke" in alert.detail
    assert sh(machine, "echo 3 > /proc/sys/vm/drop_caches; ls /tmp/box/out") == "good\n"
    assert sh(machine, "provoke rename 1") == "0\n"


def test_files_and_calls_are_kept_to_the_policy(machine, sandbox, news):
    rules = 'read = ["/usr", "/tmp/box"]\nwrite = ["/tmp/box/out"]\ndeny_calls = ["kill", "socket"]'
    sandbox('echo > /tmp/box/out/made; eval "$1"', rules)
    for deed, words in {
        "read x < /tmp/secret": "read /tmp/secret",
        "echo > /tmp/box/elsewhere": "create /tmp/box/elsewhere",
        "echo >> /tmp/secret": "write /tmp/secret",
        "kill -0 1": "call kill",
    }.items():
        assert run(machine, deed) == "status 126\n"
        assert [words in alert.detail for alert in news("alert")] == [True]
        assert sh(machine, "ls /tmp/box /tmp/box/out; cat /tmp/secret").split() == [
            "/tmp/box:",
            "helper",
            "out",
            "/tmp/box/out:",
            "secret",
        ]
    assert run(machine, f"read x < {HELPER}; echo $x") == "#!/bin/sh\nstatus 0\n"


def test_only_listed_calls_and_instances_that_overlap(machine, sandbox, news):
    sandbox(
        "read x < /tmp/box/$1; [ $x = good ] || umask 0; echo > /tmp/box/out/$1",
        f"calls = {SHELL_CALLS.split()}",
    )
    both = f"cd /tmp/box; mkfifo a b; {HELPER} a & {HELPER} b & exec 3>a 4>b\n"
    both += "echo good >&3; echo good >&4; wait; ls out"
    assert sh(machine, both).split() == ["a", "b"]
    assert (news("alert"), machine.checkpoints().open) == ([], [])
    sh(machine, "echo bad > /tmp/box/c")
    assert run(machine, "c") == "status 126\n"
    assert news("alert")[0].detail.endswith("tried to call umask")


def test_a_rollback_can_be_offered_instead(machine, sandbox, news):
    sandbox(
        "echo > /tmp/box/out/made; provoke ppid; echo > /tmp/box/out/later",
        'on_violation = "offer"',
    )
    sh(machine, f"({HELPER} || echo $? > /tmp/box/status) >/dev/null 2>&1 &\nsleep 0.1")
    wait = "until [ -s /tmp/box/status ]; do sleep 0.05; done; cat /tmp/box/status; ls /tmp/box/out"
    assert sh(machine, wait).split() == ["137", "made"]
    (alert,) = news("alert")
    assert "killed; `underwatch rollback` undoes its work" in alert.detail
    machine.rollback()
    assert sh(machine, wait).split() == ["126"]


def test_a_changed_program_does_not_start_nor_does_one_without_the_host(machine, sandbox, news):
    enforcement = sandbox("echo ran")
    sh(machine, f"cp {HELPER} /tmp/box/copy; echo >> {HELPER}")
    assert run(machine) == "status 126\n"
    assert "was not started, since its SHA-256 is" in news("alert")[0].detail
    sh(machine, f"cat /tmp/box/copy > {HELPER}")
    assert run(machine) == "ran\nstatus 0\n"
    enforcement.close()
    assert run(machine) == "status 126\n"


def test_an_unknown_call_is_named_with_its_place(sandbox):
    with pytest.raises(PolicyError, match=r"policy.toml:1: .*`conect`: did you mean `connect`"):
        sandbox("true", 'deny_calls = ["conect"]')

"""What the hypervisor refuses. The same calls within one side show what Linux would allow."""

import itertools

import pytest

from tests.boot.guest import sh
from tests.boot.hardware import device

CHANNELS = [
    *("signal", "thread-signal", "pidfd-signal", "ptrace", "descriptor"),
    *("memory-read", "memory-write", "proc-mem"),
    *("sysv-key", "sysv-shm", "sysv-msg", "sysv-sem", "sysv-control"),
    *("posix-shm", "posix-truncate", "posix-sem", "posix-queue"),
    *("unix-stream", "unix-abstract", "unix-datagram"),
]
# With what the kernel itself says to root. An error shows that it came as far as the arguments.
POWERS = {
    **dict.fromkeys(("setns", "unshare", "mount", "handle", "ports", "dev-mem", "disk"), "ok"),
    **dict.fromkeys(("sysctl", "sysfs", "signal-by-file", "renice", "enter"), "ok"),
    "module": "EBADF",
    "module-request": "EAFNOSUPPORT",
    "kexec": "EBADF",
    "bpf": "EINVAL",
}
OUTSIDE = ""


def within(name, command):
    return f"uw box run {name} -- {command}" if name else command


def outcomes(machine, name, command):
    return dict(map(str.split, sh(machine, within(name, f"crossing {command}")).splitlines()))


def test_with_no_protection_in_the_guest_each_channel_is_refused_in_each_direction(machine, news):
    sh(machine, "uw box create a --isolation off; uw box create b --isolation off")
    sides = (OUTSIDE, "a", "b")
    for side in sides:
        sh(machine, within(side, f"crossing offer table-{side}"))
    assert news("alert") == []
    for source, target in itertools.product(sides, sides):
        found, alerts = outcomes(machine, source, f"try table-{target}"), news("alert")
        if source == target:
            assert (found, alerts) == (dict.fromkeys(CHANNELS, "ok"), [])
            continue
        assert found.keys() == set(CHANNELS)
        assert set(found.values()) <= {"EPERM", "EACCES"}, (source, target, found)
        assert sorted(alert.comm for alert in alerts) == sorted(CHANNELS)
        told = {(alert.kind, alert.compartment, alert.owner) for alert in alerts}
        assert told == {("compartment", source, target)}


def test_root_inside_cannot_leave_load_kernel_code_or_reach_memory_and_disks(machine, news):
    sh(machine, "uw box create a --isolation off")
    assert (outcomes(machine, OUTSIDE, f"powers {device(0)}"), news("alert")) == (POWERS, [])
    found = outcomes(machine, "a", f"powers {device(0)}")
    changed = {"handle": "ESTALE", "module-request": "EAFNOSUPPORT"}
    assert found == dict.fromkeys(POWERS, "EPERM") | changed
    alerts = news("alert", kind="compartment", compartment="a")
    assert {alert.comm for alert in alerts} == POWERS.keys()


def test_the_objects_of_a_compartment_cannot_be_removed_from_outside(machine, news, fails):
    sh(machine, "uw box create a --isolation off; uw box run a -- touch /dev/shm/own")
    for command in ("rm /dev/shm/own", "mv /dev/shm/own /dev/shm/mine", "chmod 777 /dev/shm/own"):
        assert "not permitted" in fails(command)
        assert {alert.owner for alert in news("alert")} == {"a"}
    sh(machine, "uw box run a -- rm /dev/shm/own")


@pytest.mark.parametrize("isolation", ["on", "off"])
def test_only_listed_services_are_reached(machine, news, fails, isolation):
    sh(
        machine,
        f"""mkdir /t/folder; echo shared > /dev/shm/listed; echo own > /dev/shm/other
        for path in /t/listed /t/other /t/folder/one; do crossing serve $path; done
        uw box create b --isolation {isolation}
        uw box create a --isolation {isolation} --service /t/listed --service /t/listed.dgram \
            --service /t/folder --service /dev/shm/listed""",
    )
    for path in ("/t/listed", "/t/folder/one"):
        stream, *datagram = sh(machine, f"uw box run a -- crossing ask {path}").splitlines()
        assert stream == f"stream from {path}, which got 1"
        assert datagram == ([f"datagram from {path}"] if isolation == "off" else [])
    assert sh(machine, "uw box run a -- cat /dev/shm/listed") == "shared\n"
    assert news("alert") == []
    for command in ("a -- crossing ask /t/other", "b -- crossing ask /t/listed"):
        fails(f"uw box run {command}")
    fails("uw box run a -- cat /dev/shm/other")
    assert len(news("alert")) == (3 if isolation == "off" else 0)


def test_the_kernel_alone_keeps_an_isolated_compartment_apart_too(machine):
    machine.disable("compartments")
    try:
        sh(machine, "uw box create a; uw box create bare --isolation off; crossing offer alone")
        started = machine.exec(["uw", "box", "start", "a"], check=True)
        assert b"only the kernel confines a" in started.stderr
        assert "ok" not in outcomes(machine, "a", "try alone").values()
        allowed = outcomes(machine, "a", f"powers {device(0)}").items()
        assert {power for power, said in allowed if said == "ok"} == {"signal-by-file", "renice"}
        refused = machine.exec(["uw", "box", "run", "bare", "--", "true"])
        assert (refused.status, b"nothing would confine" in refused.stderr) == (125, True)
    finally:
        machine.enable("compartments")


def test_a_compartment_cannot_take_all_the_hypervisors_room(machine, news):
    script = "i=0; while true > /dev/shm/$i; do i=$((i + 1)); done 2>/dev/null; echo $i"
    sh(machine, "uw box create greedy; uw box create other; uw box start greedy")
    made = int(sh(machine, f"uw box run greedy -- sh -c '{script}'"))
    assert 2040 <= made < 2048
    assert [alert.compartment for alert in news("alert")] == ["greedy"]
    sh(machine, "uw box run other -- touch /dev/shm/file; uw box stop greedy; sleep 1")
    sh(machine, "uw box run greedy -- touch /dev/shm/file")


def test_a_user_cannot_enter(machine, news):
    found = sh(machine, f"su nobody -c '/usr/local/bin/crossing powers {device(0)}'")
    assert "enter EPERM" in found.splitlines()
    assert [alert.comm for alert in news("alert")] == ["enter"]

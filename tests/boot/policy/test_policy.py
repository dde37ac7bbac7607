"""`--policy` and `--trace`: in force before the first command, and again after each boot."""

import subprocess

import pytest

from tests.boot.guest import PATIENCE, catch_up, machine_with_programs, of_type, sh
from tests.boot.hardware import stock_kernel
from tests.boot.linux.truth import UNDERWATCH
from tests.boot.relay import attached, cabled
from tests.python.orders.peer import eventually
from underwatch import Machine, PolicyError, read_log

POLICY = """
trace = "net"

[guard]
read_only = ["/etc/passwd"]

[integrity]

[[probe]]
spec = 'do_mkdirat(name.name) if name.name.startswith("/no") return -EROFS'
alert = "a folder in a place for none"
"""


def test_run_arms_all_before_its_command(tmp_path):
    (policy := tmp_path / "policy.toml").write_bytes(
        POLICY.replace("\n", "\r\n").encode("utf-8-sig")
    )
    script = "echo x >> /etc/passwd; mkdir /nope; cat /etc/hostname"
    words = [
        "run",
        "--policy",
        policy,
        "--trace",
        "files",
        "--log",
        tmp_path / "log",
        "--",
        "sh",
        "-c",
        script,
    ]
    result = subprocess.run([UNDERWATCH, *words], capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, result.stdout) == (0, "guest\n")
    assert "/etc/passwd: Operation not permitted" in result.stderr
    assert "'/nope': Read-only file system" in result.stderr
    assert "guard: refused to open a guarded file for writing  pid " in result.stderr
    events = list(read_log(tmp_path / "log"))
    assert [(e.kind, e.get("path") or e.name) for e in of_type(events, "alert")] == [
        ("guard", "/etc/passwd"),
        ("probe", "/nope"),
    ]
    opened = {e.path for e in of_type(events, "probe.hit") if e.probe == "file.open"}
    assert opened >= {"/etc/passwd", "/etc/hostname"}


@pytest.mark.full
@pytest.mark.parametrize("release", ["6.1", "6.12"])
def test_each_boot_gets_the_policy_and_integrity_is_silent_through_it(tmp_path, release):
    (policy := tmp_path / "policy.toml").write_text(POLICY)
    with machine_with_programs(kernel=release, cpus=2, policy=policy, restart=True) as machine:
        machine.reboot()
        assert machine.exec(["rm", "/etc/passwd"]).status != 0
        catch_up(machine)
    assert [event.kind for event in of_type(machine.events, "alert")] == ["reboot", "guard"]


@pytest.mark.full
def test_a_policy_that_does_not_fit_the_guest_runs_no_command(tmp_path):
    (policy := tmp_path / "policy.toml").write_text('\n[guard]\nread_only = ["/etc/shadow"]')
    with pytest.raises(PolicyError, match=r"policy\.toml:2: the guest cannot find /etc/shadow"):
        Machine(policy=policy).start()


@pytest.mark.full
def test_attach_arms_each_boot_and_the_guard_outlasts_the_cable(tmp_path):
    (policy := tmp_path / "policy.toml").write_text(POLICY)
    options = {"policy": policy, "kernel": stock_kernel("6.1").image, "lease": 30}

    def is_refused():
        return machine.exec(["sh", "-c", ": >> /etc/passwd"], timeout=PATIENCE).status != 0

    def is_traced():
        sh(machine, "nc 127.0.0.1 9 || true; sleep 1")
        return of_type(machine.events, "probe.hit")[len(traced) :]

    with cabled(restart=True) as (machine, relay), attached(relay, **options):
        eventually(is_refused, PATIENCE)
        machine.reboot()
        eventually(is_refused, PATIENCE)
        with relay.pulled():
            sh(machine, "sleep 40")
            traced = of_type(machine.events, "probe.hit")
            assert is_refused()
            assert not is_traced()
        eventually(is_traced, PATIENCE)

"""Who belongs where, in the events and the tools, against the kernel's control groups."""

from tests.boot.guest import of_type, sh

FAMILY = "sleep 1000 & (sleep 1001 &); setsid sh -c 'sleep 1002 &'"


def members(machine, name):
    listing = sh(machine, f"cat /sys/fs/cgroup/underwatch/box-{name}/cgroup.procs")
    return set(map(int, listing.split()))


def listed(machine, name):
    return {row["pid"] for row in machine.ps() if row.get("compartment") == name}


def test_descendants_and_orphans_are_members_and_no_one_else(machine, news):
    for name in "ab":
        sh(machine, f'uw box create {name}; uw box run {name} -- sh -c "{FAMILY}" >/dev/null 2>&1')
    sh(machine, "sleep 0.5; /bin/echo outside")
    events = news()
    joins, execs = of_type(events, "compartment.join"), of_type(events, "process.exec")
    started = {event.space for event in of_type(events, "process.start")}
    for name in "ab":
        living = members(machine, name)
        assert len(living) == 4
        assert listed(machine, name) == living
        own = [join for join in joins if join.compartment == name]
        assert living < {join.pid for join in own}
        assert {join.space for join in own} <= started
        inside = [each for each in execs if each.get("compartment") == name]
        assert {each.space for each in inside} <= {join.space for join in own}
        assert {"1000", "1001", "1002"} <= {each.argv[-1] for each in inside}
    outside = [each for each in execs if each.name in ("uw", "echo")]
    assert len(outside) >= 5
    assert {each.exe for each in outside} == {"/usr/bin/uw", "/usr/bin/busybox"}
    assert not any("compartment" in each for each in outside)
    assert not {each.space for each in outside} & {join.space for join in joins}


def test_probes_can_show_and_test_the_compartment(machine, news):
    sh(machine, "uw box create a")
    with machine.probes() as probes:
        probes.add('do_mkdirat(box=compartment(current)) if comm == "mkdir"')
        sh(machine, "uw box run a -- mkdir /t/in; mkdir /t/out")
    assert [hit.box for hit in news("probe.hit")] == ["a", ""]


def test_members_come_back_with_a_rollback_and_those_since_go(machine, fails):
    sh(
        machine,
        "uw box create a --isolation off; uw box create b; uw box run a -- crossing offer r",
    )
    before = members(machine, "a")
    with machine.checkpoint():
        sh(machine, "uw box stop a; uw box start b; sleep 1")
        assert (listed(machine, "a"), len(listed(machine, "b"))) == (set(), 1)
    assert (listed(machine, "a"), listed(machine, "b")) == (before, set())
    assert "not permitted" in fails(f"kill {max(before)}")
    sh(machine, "uw box run a -- rm /dev/shm/r /dev/shm/sem.r")


def test_a_committed_program_starts_in_a_compartment_until_it_is_trusted(machine, news, fails):
    sh(
        machine,
        r"""uw box create a
        uw box run a -- sh -c 'cp /bin/busybox /t/touch; echo data > /t/data
            printf "#!/bin/sh\necho \"\$UW_BOX:\$*\" | tee /t/said; exit 7" > /t/script'
        uw box commit a; chmod +x /t/script""",
    )
    assert sh(machine, "stat -c %a /t/touch /t/script /t/data").split() == ["1755", "1755", "644"]
    result = machine.exec(["sh", "-c", "/t/touch /t/made; cd /t; ./script 'a b' c"])
    assert (result.status, result.text) == (7, "untrusted-script:a b c\n")
    assert sh(machine, "ls /t").split() == ["data", "script", "touch"]
    assert sh(machine, "uw box changes untrusted-touch") == "A /t/made\n"
    assert "only root can" in fails("su nobody -c /t/script", 126)
    assert sh(machine, "uw box run a -- /t/script || true") == "a:\n"
    sh(machine, "chmod -t /t/touch; /t/touch /t/made; test -e /t/made")
    assert news("alert") == []


def test_a_program_that_the_policy_lists_does_so_under_any_name(machine, tmp_path):
    sh(machine, "cp /bin/busybox /t/touch; ln /t/touch /t/mkdir")
    (tmp_path / "policy.toml").write_text('[compartments]\nprograms = ["/t/touch"]')
    enforcement = machine.enforce(tmp_path / "policy.toml")
    enforcement.close()  # It needs no host.
    sh(machine, "/t/touch /t/one; /t/mkdir /t/two; touch /t/three")
    enforcement.lift()
    sh(machine, "/t/touch /t/four")
    assert sh(machine, "ls /t").split() == ["four", "mkdir", "three", "touch"]
    assert sh(machine, "uw box changes untrusted-mkdir") == "A /t/two/\n"

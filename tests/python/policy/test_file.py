"""Reading a policy, with no guest."""

import re
import shutil
from ipaddress import IPv4Address
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from underwatch import Machine, PolicyError, UnderwatchError
from underwatch.policy import read_policy
from underwatch.policy.sandbox import Rules
from underwatch.policy.share import Server

SAMPLE = Path(__file__).with_name("samples") / "version-1.toml"
TEXT = SAMPLE.read_text()


@pytest.fixture
def read(tmp_path):
    shutil.copy(SAMPLE.with_suffix(".key"), tmp_path)

    def read(content):
        (tmp_path / "p.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_policy(tmp_path / "p.toml")

    return read


def test_the_sample_of_version_1_reads_whole():
    policy = read_policy(SAMPLE)
    assert (policy.trace, policy.debug_info) == (["files", "net"], SAMPLE.with_name("vmlinux"))
    assert policy.guard.value == {
        "read_only": ("/etc/passwd", "/usr"),
        "append_only": ("/var/log/auth.log",),
        "allow": ("modules",),
    }
    blocked = dict.fromkeys(("text", "rodata", "idt", "msr", "cr0"), "block")
    assert policy.integrity == blocked | {"modules": "alert", "cr4": "ignore"}
    assert [
        (place.rpartition(":")[2], each["name"], each.get("detail"))
        for place, each in policy.probes
    ] == [("22", "unlink", None), ("26", "__x64_sys_ptrace", "ptrace is off")]
    empty = frozenset({"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"})
    lists = ("/usr",), ("/tmp",), ("read", "exit_group"), ("socket",)
    assert policy.sandboxes[0].value == Rules("/usr/bin/viewer", empty, *lists, "offer", True)
    key = bytes(16) + b"\x11" * 16
    assert policy.shares[0].value == Server(IPv4Address("10.0.0.2"), 4445, key)
    assert repr(key) not in repr(policy)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\r\n", "\r", " \n"])
def test_line_ends_and_a_byte_order_mark_change_nothing(read, encoding, end):
    assert read(TEXT.replace("\n", end).encode(encoding)) == read(TEXT)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("version = 1", "version = 2", "2: this release reads version 1, not 2"),
        ('"net"', '"nets"', "3: `nets` cannot be traced: did you mean `net`?"),
        ("[guard]", "[gaurd]", "6: there is no key `gaurd` here: did you mean `guard`?"),
        (
            "read_only",
            "read-only",
            "7: there is no key `read-only` here: did you mean `read_only`?",
        ),
        ('"/var/log', '"var/log', "8: 'var/log/auth.log' is no path in the guest: start it with /"),
        ('["modules"]', '["module"]', "9: `module` cannot be allowed: did you mean `modules`?"),
        ('["modules"]', "3", "9: `allow` is 3: give a list"),
        (
            'cr4 = "ignore"',
            'cr4 = "off"',
            "19: `cr4` cannot be `off`: choose from alert, block, ignore",
        ),
        ('idt = "block"', "idt = block", "16: Invalid value at column 7: write TOML"),
        ("uid != 0", "uid != 0 && 1", "22: in `uid != 0 && 1`, column 10: write `and` for `&&`"),
        ("(name.name)", "(name.)", "22: in `name.`, column 6: bad syntax"),
        ("return -EPERM", "return", "26: in `__x64_sys_ptrace return`, column 24: `return` has no"),
        ('program = "/usr/bin/viewer"', "", "29: `program` is missing"),
        ('["E3B0', '["3B0', "31: `3B0C"),
        ("network = true", 'network = "yes"', "37: `network` is 'yes': give true or false"),
        ("10.0.0.2", "files.example", "40: `files.example` is no IPv4 address"),
        ("4445", "true", "41: `port` is True: give a whole number"),
        ("version-1.key", "none.key", "42: cannot read "),
        ("version-1.key", "p.toml", "holds no key: make one with `openssl rand -hex 32`"),
    ],
)
def test_a_mistake_is_told_with_its_line_and_a_remedy(read, old, new, complaint):
    with pytest.raises(PolicyError, match=r"p\.toml:.*" + re.escape(complaint)):
        read(TEXT.replace(old, new))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(st.integers(0, len(TEXT)), st.integers(0, 20), st.binary(max_size=6))
def test_a_damaged_policy_reads_or_gives_one_line_of_ours(read, start, size, patch):
    data = TEXT.encode()
    try:
        said = repr(read(data[:start] + patch + data[start + size :]))
    except PolicyError as error:
        said = str(error)
    assert said.startswith("Policy(") or re.search(r"p\.toml:\d+: ", said)


def test_a_policy_that_came_out_empty_is_not_taken_for_one_in_force(read):
    for text in ("", "version = 1\n# [guard]"):
        with pytest.raises(PolicyError, match="asks for nothing"):
            read(text)


def test_a_machine_checks_both_options_before_it_boots(tmp_path):
    for options, complaint in (
        ({"policy": tmp_path / "none"}, "cannot read .*none"),
        ({"trace": "files,file"}, "did you mean `files`"),
        ({"trace": "net", "native": True}, "drop --native"),
    ):
        with pytest.raises(UnderwatchError, match=complaint):
            Machine(**options)


def test_compartments_list_programs_or_only_turn_the_service_on(read):
    assert read('[compartments]\nprograms = ["/bin/a", "/b c"]').compartments.value == (
        "/bin/a",
        "/b c",
    )
    assert read("[compartments]").compartments.value == ()
    with pytest.raises(PolicyError, match=r"p\.toml:2: 'viewer' is no path in the guest"):
        read('[compartments]\nprograms = ["viewer"]')
    with pytest.raises(PolicyError, match="did you mean `programs`"):
        read('[compartments]\nprogram = "/bin/a"')

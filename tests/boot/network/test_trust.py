"""Who gets no frame onto the wire, by a capture at its other end."""

import pytest

from tests.boot.efi_guest import run_guest
from tests.boot.guest import PATIENCE, PROGRAMS, of_type, sh
from tests.boot.network.peers import frames_sent

WGET = f"{PROGRAMS}/wget"


@pytest.fixture
def sent(machine, capture):
    """Gives the frames since the test began, once the earlier tests' have died down."""
    machine.order("fault_stack", address=0)
    sh(machine, "sleep 0.5")
    start = capture.stat().st_size

    def since():
        sh(machine, "sleep 0.3")
        return frames_sent(capture, start)

    return since


def test_the_guest_finds_no_card_and_its_kernel_sends_nothing(machine, sent, natively):
    sh(machine, "modprobe -q e1000 || true; echo 1 > /sys/bus/pci/rescan")
    assert sh(machine, "ls /sys/class/net") == "lo\n"
    assert "0x02" not in sh(machine, "cut -c 1-4 /sys/bus/pci/devices/*/class")
    status, transmit_tail = (hex(int(natively[1], 16) + offset) for offset in (8, 0x3818))
    assert sh(machine, f"devmem {transmit_tail} 32 5; devmem {status}") == "0xFFFFFFFF\n"
    sh(machine, "ip route add default dev lo; ping -c 1 -W 1 10.0.2.2 || ip route del default")
    assert sent() == []


def test_an_apic_cannot_take_the_place_of_the_cards_registers(kernel, natively):
    place = int(natively[1], 16)
    run = run_guest(f"apic-over-hypervisor:{place}", setting={"network": "dhcp"})
    assert (run["apic.over-the-hypervisor"], run["apic.stays"]) == ("#GP(0)", "yes")
    [alert] = run.of_type("alert")
    assert (alert.kind, int(alert.address, 16)) == ("device-overlap", place)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("busybox wget", None),
        ("wget-code", "its file differs from the manifest"),
        ("wget-text", "its file differs from the manifest"),
        (f"LD_PRELOAD=libcurl.so.4 {WGET}", "it runs code that the manifest lacks"),
        (f"untrusted trace {WGET}", "it is traced"),
    ],
    ids=["untrusted", "one-byte-of-code", "one-byte-of-text", "preloaded", "traced"],
)
def test_no_other_program_sends_anything(machine, peers, sent, news, command, cause):
    script = f"{command} -O - http://10.0.2.2:{peers.web}/"
    result = machine.exec(["sh", "-c", script], timeout=PATIENCE)
    assert (result.status != 0, b"Network is unreachable" in result.stderr) == (True, True), result
    assert sent() == []
    events = news()
    assert [event.cause for event in of_type(events, "trust.end")] == [cause] * bool(cause)
    assert {(e.peer, e.port) for e in of_type(events, "network.refuse")} == {
        ("10.0.2.2", peers.web)
    }


@pytest.mark.parametrize("how", ["jit", "patch"])
def test_trust_ends_with_new_or_changed_code_even_for_an_open_socket(
    machine, peers, sent, news, how
):
    assert sh(machine, f"sockets say {peers.echo} after {how}") == "say: EPERM\n"
    wire = b"".join(sent())
    assert (b"before" in wire, b"after" in wire) == (True, False)
    assert [event.program for event in news("trust.end")] == ["sockets"]


def test_a_library_that_is_changed_in_the_cache_is_hashed_anew(machine, peers, news):
    library, fetch = "/lib/x86_64-linux-gnu/libz.so.1", f"{WGET} -qO - http://host:{peers.web}/"
    write = f"dd of={library} bs=1 seek={0x3FFF} conv=notrunc status=none"
    assert sh(machine, f"cp {library} /tmp/kept; {fetch}") == "small\n"
    try:
        assert sh(machine, f"printf '\\314' | {write}; {fetch} || echo refused") == "refused\n"
    finally:
        sh(machine, f"cat /tmp/kept > {library}")
    assert [event.cause for event in news("trust.end")] == ["it runs code that the manifest lacks"]
    assert sh(machine, fetch) == "small\n"


def test_root_cannot_reach_a_trusted_processs_memory(machine, news):
    def pry(program):
        said = sh(machine, f"untrusted pry $(pidof {program})")
        return dict(line.split(": ") for line in said.splitlines())

    sh(
        machine,
        "ulimit -c unlimited; echo /tmp/core.%e > /proc/sys/kernel/core_pattern"
        "; sockets serve 81; untrusted serve 82",
    )
    assert pry("untrusted") == dict.fromkeys(("mem", "read", "write", "ptrace"), "ok") | {
        "kcore": "EPERM"
    }
    assert set(pry("sockets").values()) == {"EPERM", "EACCES"}
    assert (
        sh(machine, "killall -SEGV sockets untrusted; sleep 1; ls /tmp/core*")
        == "/tmp/core.untrusted\n"
    )
    assert len(news("alert", kind="trust")) == 7

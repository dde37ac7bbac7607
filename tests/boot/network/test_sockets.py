"""What a trusted program can do with the network. The truth is Linux with the same card."""

import hashlib
import threading
from contextlib import suppress

import pytest

from tests.boot.guest import PATIENCE, PROGRAMS, of_type, sh
from tests.boot.network.peers import DOWNLOAD, converse, malformed_frames


@pytest.mark.parametrize(
    ("program", "name"), [("wget -qO -", "files.host"), ("curl -sS", "www.host")]
)
def test_unmodified_programs_resolve_a_name_and_download_ten_megabytes(
    machine, peers, news, program, name
):
    sh(machine, f"{PROGRAMS}/{program} http://{name}:{peers.web}/large > /tmp/large")
    assert sh(machine, "md5sum /tmp/large").split()[0] == hashlib.md5(DOWNLOAD).hexdigest()
    events = news()
    calls = {(e.program, e.protocol, e.peer, e.port) for e in of_type(events, "network.connect")}
    assert calls == {
        (program[:4], *to) for to in [("udp", "10.0.2.3", 53), ("tcp", "10.0.2.2", peers.web)]
    }
    assert [event.program for event in of_type(events, "trust.start")] == [program[:4]]
    assert of_type(events, "trust.end", "network.refuse", "alert") == []


def test_each_call_does_what_it_does_in_linux(machine, peers, natively):
    expected = natively[0].splitlines()
    assert len(expected) > 50
    assert sh(machine, f"sockets exercise {peers.echo} 1").splitlines() == expected


def test_a_server_answers_callers_and_its_blocked_calls_stall_nothing(machine, news, forwarded):
    sh(machine, "sockets serve 80")
    lines = [converse(forwarded, word) for word in (b"one", b"two", b"three")]
    busy = "grep '^cpu ' /proc/stat | awk '{ print $2 + $4 }'"
    before, after = map(int, sh(machine, f"{busy}; sleep 1; {busy}").split())
    assert after - before < 15  # Of 200 hundredths.
    for line in reversed(lines):
        with line:
            line.sendall(b"again")
            assert line.recv(100) == b"AGAIN"
    directions = [(event.direction, event.own_port) for event in news("network.connect")]
    assert directions == [("listen", 80), *[("in", 80)] * 3]


def test_the_manifest_limits_destinations(machine, peers, news):
    assert sh(machine, f"limited say {peers.echo} x; limited say {peers.web} x").split() == [
        *("say:", "ok", "say:", "EPERM")
    ]
    (refusal,) = news("network.refuse")
    assert (refusal.program, refusal.peer, refusal.port) == ("limited", "10.0.2.2", peers.web)


def assert_reset(line):
    with line, suppress(ConnectionError):
        line.sendall(b"x")
        assert line.recv(100) == b""


def test_a_fault_in_the_stack_ends_its_connections_and_nothing_else(machine, news, forwarded):
    sh(machine, "sockets serve 80")
    line, hypervisor = converse(forwarded, b"old"), machine.wait_for("boot").reserved_base
    machine.order("fault_stack", address=int(hypervisor, 16) + (1 << 20))
    sh(machine, "sleep 1")
    events = news()
    (fault,) = of_type(events, "network.restart")
    assert (fault.vector, int(fault.address, 16) - int(hypervisor, 16)) == (14, 1 << 20)
    assert len(of_type(events, "network.up")) == 1
    assert_reset(line)
    converse(forwarded, b"new").close()
    assert sh(machine, "sleep 0.5; pidof sockets | wc -w") == "1\n"


def test_malformed_frames_harm_nothing(machine, news, forwarded, peers):
    sh(machine, "sockets serve 80")
    line = converse(forwarded, b"before")
    for seed in range(4):
        for frame in malformed_frames(1000, seed, port=80):
            machine.send_frame(frame)
        sh(machine, "sleep 0.3")
    with line:
        line.sendall(b"after")
        assert line.recv(100) == b"AFTER"
    assert sh(machine, f"curl -sS http://host:{peers.web}/") == "small\n"
    assert of_type(news(), "network.restart", "panic", "alert") == []


def test_a_rollback_resets_connections_and_a_server_goes_on(machine, peers, forwarded):
    sh(machine, "sockets serve 80")
    old = converse(forwarded, b"old")
    with machine.checkpoint():
        assert sh(machine, f"sockets say {peers.echo} x; killall sockets") == "say: ENETDOWN\n"
    assert_reset(old)
    with machine.checkpoint(network=True):
        within = converse(forwarded, b"within")
        assert sh(machine, f"curl -sS http://host:{peers.web}/") == "small\n"
    assert_reset(within)
    converse(forwarded, b"new").close()


def test_several_programs_use_the_network_at_once(machine, peers, natively):
    results = []

    def exercise():
        command = ["sockets", "say", str(peers.echo), "x"]
        results.extend(machine.exec(command, timeout=PATIENCE).text for _ in range(10))

    (other := threading.Thread(target=exercise)).start()
    fetch = f"curl -sS http://host:{peers.web}/"
    assert sh(machine, f"{fetch} & {fetch} & {fetch}; wait") == "small\n" * 3
    other.join()
    assert results == ["say: ok\n"] * 10

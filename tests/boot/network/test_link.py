"""The link over Ethernet, on a machine with no serial port for it."""

import json
import secrets
import socket
import subprocess
import threading
from contextlib import closing, suppress

import pytest

import underwatch
from tests.boot.guest import sh
from tests.boot.network.peers import LOOPBACK, free_port, malformed_frames
from tests.python.log.encoder import underwatch as command
from underwatch import Machine, UnderwatchError

pytestmark = pytest.mark.xdist_group("network-link")
KEY = secrets.token_hex(32)
STATIC = {"network": "10.0.2.15/24", "gateway": "10.0.2.2"}


def ethernet_machine(port, setting=STATIC, **options):
    setting = {"link": "ethernet", "link_key": KEY, **setting}
    return Machine(setting=setting, forward={port: 7577}, link_uart=False, **options)


def url(folder, port, key=KEY):
    (file := folder / f"{key[:8]}.key").write_text(f"{key}\n")
    return f"tls://{LOOPBACK}:{port}?key={file}"


def next_event(attachment, type, **fields):
    wanted = {"type": type, **fields}.items()
    return next(event for event in attachment if wanted <= event.items())


@pytest.fixture(scope="module")
def port():
    return free_port()


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return tmp_path_factory.mktemp("link") / "frames.pcap"


@pytest.fixture(scope="module")
def machine(port, capture):
    with ethernet_machine(port, cpus=2, memory=256, capture=capture) as started:
        yield started


@pytest.fixture
def host(machine, port, tmp_path):
    with underwatch.attach(url(tmp_path, port), socket=tmp_path / "socket") as attached:
        next_event(attached, "heartbeat")
        yield attached


def test_events_orders_and_commands_cross_it_and_cannot_be_read(machine, host, capture, tmp_path):
    sh(machine, "uw mark plain-to-the-host")
    assert next_event(host, "mark").text == "plain-to-the-host"
    assert b"plain-to-the-host" not in capture.read_bytes()
    assert "underwatch-agen" in {row["name"][:15] for row in host.ps(names=True)}
    status = command("status", "--json", "--socket", tmp_path / "socket")
    assert json.loads(status.stdout)["cpus"] == 2
    with host.checkpoint():
        sh(machine, "touch /undone")
    assert sh(machine, "ls /undone 2>/dev/null || echo gone") == "gone\n"


def test_the_key_is_not_left_in_the_guests_memory(host):
    def places(pattern):
        search = host.physical.search
        return [at for ram in host.memory_map() for at in search(pattern, ram.start, len(ram))]

    assert places(bytes.fromhex(KEY)) == []
    assert places(b"Linux version 6.") != []


def test_a_wrong_key_is_refused_and_the_host_stays(host, port, tmp_path):
    with pytest.raises(UnderwatchError, match="does not answer to this key"):
        underwatch.attach(url(tmp_path, port, "00" * 32))
    assert "10.0.2.2" in next_event(host, "alert", kind="link-refused").detail
    assert host.status()["cpus"] == 2


class Eavesdropper:
    """Passes one connection on, and keeps what the host sends."""

    def __init__(self, port):
        self.heard, self._listener = [], socket.create_server((LOOPBACK, 0))
        self.port, self.to_machine = self._listener.getsockname()[1], None
        threading.Thread(target=self._serve, args=[port], daemon=True).start()

    def _serve(self, port):
        with self._listener:
            to_host, _ = self._listener.accept()
        self.to_machine = socket.create_connection((LOOPBACK, port))
        back = threading.Thread(
            target=self._carry, args=[self.to_machine, to_host, []], daemon=True
        )
        with to_host, self.to_machine:
            back.start()
            self._carry(to_host, self.to_machine, self.heard)

    @staticmethod
    def _carry(source, target, kept):
        with suppress(OSError):
            while data := source.recv(65536):
                kept.append(data)
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


def test_a_replayed_order_or_session_is_refused(machine, port, tmp_path):
    spy = Eavesdropper(port)
    with underwatch.attach(url(tmp_path, spy.port)) as host:
        next_event(host, "heartbeat")
        host.status()
        start = len(spy.heard)
        host.enable("disk")
        recorded = b"".join(spy.heard[start:])
        host.disable("disk")
        spy.to_machine.sendall(recorded)
        sh(machine, "sleep 0.5")
    with (
        closing(socket.create_connection((LOOPBACK, port), 60)) as again,
        suppress(ConnectionError),
    ):
        again.sendall(b"".join(spy.heard[:start]) + recorded)
        while again.recv(65536):
            pass
    sh(machine, "sleep 0.3; uw mark done")
    with underwatch.attach(url(tmp_path, port)) as host:
        assert "disk" not in host.status()["services"]
        next_event(host, "mark", text="done")
        assert [event.kind for event in host.events if event.type == "alert"] == [
            "link-refused"
        ] * 2


def test_the_host_comes_back_after_a_fault_and_outlasts_malformed_frames(machine, host):
    for frame in malformed_frames(2000, 1, port=7577):
        machine.send_frame(frame)
    sh(machine, "sleep 0.5")
    assert host.status()["cpus"] == 2
    host.order("fault_stack", address=0)
    assert next_event(host, "network.restart").vector == 14
    assert host.status()["cpus"] == 2


def test_openssls_own_client_gets_the_log(machine, port, tmp_path):
    client = ["openssl", "s_client", "-quiet", "-connect", f"{LOOPBACK}:{port}", "-tls1_2"]
    with (log := tmp_path / "raw.uwlog").open("wb") as file:
        client += ["-psk", KEY, "-psk_identity", "underwatch"]
        with subprocess.Popen(client, stdout=file, stdin=subprocess.DEVNULL) as process:
            sh(machine, "sleep 1.2; uw mark heard; sleep 0.3")
            process.kill()
    assert "heard" in [e.text for e in underwatch.read_log(log, "mark", on_notice=lambda _: None)]

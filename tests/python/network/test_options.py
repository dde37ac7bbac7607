"""Mistakes in what is asked of the network, which are found before anything starts."""

import socket

import pytest

from underwatch import Machine, UnderwatchError, attach
from underwatch.emulator.gateway import Gateway


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"expose": "http"}, "give ports from 1 to 65535"),
        ({"expose": [80, 65536]}, "give ports from 1 to 65535"),
        ({"forward": "8080"}, "HOSTPORT:GUESTPORT"),
        ({"trust": "/absent"}, "cannot read /absent"),
        ({"trust": "/bin/cat", "native": True}, "drop --native"),
        ({"trust": "/bin/cat", "emulator": "qemu"}, "needs VT-x"),
    ],
)
def test_a_machine_refuses_them(options, words):
    with pytest.raises(UnderwatchError, match=words):
        Machine(**options)


def test_a_port_that_is_taken_cannot_be_forwarded():
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(UnderwatchError, match="choose a free one"),
    ):
        Gateway((), [(taken.getsockname()[1], 80)], None)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"secret", "holds no key"),
        (b"ab" * 31, "holds no key"),
        (b"AB" * 32, "check that the machine is up"),
        (f"{'ab' * 32}\r\n".encode("utf-16"), "check that the machine is up"),
    ],
)
def test_attach_needs_a_key_and_a_machine(tmp_path, content, words):
    (tmp_path / "key").write_bytes(content)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"tls://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(UnderwatchError, match=words):
            attach(f"{place}?key={tmp_path / 'key'}")
        with pytest.raises(UnderwatchError, match="key=FILE"):
            attach(place)

"""What each kind of receiver gets, and how its failures are told."""

import json
import re
import socket
import ssl
import subprocess
import time
from pathlib import Path

import pytest

from tests.python.orders.peer import eventually
from tests.python.paging.receivers import HOSTILE, SECRET, alert, pages_in
from underwatch.errors import UnderwatchError
from underwatch.paging import syslog
from underwatch.paging.command import Command
from underwatch.paging.pager import Pager
from underwatch.paging.webhook import Webhook

pytestmark = pytest.mark.timeout(120)
RFC_5424 = rb"<(\d+)>1 \d{4}-\d\d-\d\dT[\d:]{8}Z [!-~]+ underwatch \d+ (\w+) - ([ -~]+)"
EVIL = alert(detail=HOSTILE, machine=HOSTILE)


def test_a_command_gets_each_alert_as_one_line_and_no_other_event(pager, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lost = {"type": "lost", "count": 3, "severity": "medium"}
    paging = pager(on_alert="cat >> pages")
    paging.hear([EVIL, {"type": "lost", "count": 1}, lost])
    paging.close()
    assert pages_in(tmp_path / "pages") == [EVIL, lost]
    assert [path.name for path in tmp_path.iterdir()] == ["pages"]


def test_a_command_that_fails_is_tried_three_times_and_prints_on_standard_error(
    pager, warnings, capfd
):
    pager(on_alert=["sh", "-c", "echo tried; exit 7"]).hear([alert(detail="x" * 200_000)])
    eventually(lambda: len(warnings) == 2)
    assert capfd.readouterr() == ("", "tried\n" * 3)
    assert warnings == [
        "--on-alert failed (status 7): it will be tried again",
        "--on-alert failed (status 7): a message (guard) is given up",
    ]


def test_a_command_that_hangs_is_killed_with_its_children(pager, warnings, tmp_path, monkeypatch):
    monkeypatch.setattr(Command, "patience", 0.5)
    monkeypatch.setattr(Command, "tries", 1)
    pager(on_alert=f"sleep 100 & echo $! > {tmp_path}/pid; wait").hear([alert()])
    eventually(lambda: warnings)
    assert "was killed after" in warnings[0]
    line = Path("/proc", (tmp_path / "pid").read_text().strip(), "cmdline")
    eventually(lambda: not line.exists() or not line.read_bytes(), 10)


def test_syslog_over_udp_follows_rfc_5424_and_stays_json_when_too_long(pager):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        paging = pager(syslog=f"udp://127.0.0.1:{server.getsockname()[1]}")
        paging.hear([EVIL, alert(detail="\U0001f600" * 256, severity="critical", more="x" * 5000)])
        short, long = (re.fullmatch(RFC_5424, server.recv(2048)) for _ in range(2))
        paging.head_taker({"type": "head"})
        head = re.fullmatch(RFC_5424, server.recv(2048))
    assert (short[1], short[2], json.loads(short[3])) == (b"27", b"alert", EVIL)
    cut = json.loads(long[3])
    assert (long[1], cut["truncated"], cut["kind"]) == (b"26", True, "guard")
    assert head.groups() == (b"30", b"head", b'{"type":"head"}')


def test_syslog_over_tcp_gets_one_line_once_the_server_is_up(pager, warnings):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        pager(syslog=f"tcp://127.0.0.1:{server.getsockname()[1]}").hear([EVIL])
        eventually(lambda: warnings)
        server.listen()
        with server.accept()[0] as connection, connection.makefile("rb") as stream:
            (line,) = stream.readlines()
    assert json.loads(re.fullmatch(RFC_5424 + b"\n", line)[3]) == EVIL
    assert warnings == ["--syslog failed (Connection refused): it will be tried again"]


@pytest.mark.parametrize("kind", [socket.SOCK_DGRAM, socket.SOCK_STREAM])
def test_the_local_daemon_gets_what_syslog_3_would_send(pager, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(syslog, "LOCAL_SOCKET", "./socket")
    with socket.socket(socket.AF_UNIX, kind) as server:
        server.bind("./socket")
        if kind == socket.SOCK_STREAM:
            server.listen()
        pager(syslog="local").hear([EVIL])
        with server.accept()[0] if kind == socket.SOCK_STREAM else server as connection:
            message = connection.recv(8192)
    assert json.loads(re.fullmatch(rb"<27>underwatch\[\d+\]: ([ -~]+)\n?", message)[1]) == EVIL


def test_a_webhook_gets_json_and_the_login_in_its_url(pager, hook):
    pager(webhook=hook.url.replace("//", "//me:p%40ss@") + "?a=b c").hear([EVIL])
    eventually(lambda: hook.requests)
    ((_, path, headers, page),) = hook.requests
    assert (path, page) == (f"/hooks/{SECRET}?a=b%20c", EVIL)
    assert headers["Content-Type"] == "application/json"
    assert headers["Authorization"] == "Basic bWU6cEBzcw=="


def test_a_busy_webhook_is_tried_again_after_ever_longer_pauses(pager, hook, warnings):
    answers = iter([500, 429, 503, 502, 200])
    hook.answer = lambda page: next(answers)
    pager(webhook=hook.url).hear([alert()])
    eventually(lambda: len(hook.requests) == 5)
    times = [at for at, *_ in hook.requests]
    assert all(times[step + 1] - times[step] >= 0.02 * 2**step for step in range(4))
    assert warnings == ["--webhook failed (HTTP status 500): it will be tried again"]


@pytest.mark.parametrize("status", [302, 307, 404])
def test_a_refusal_or_redirect_is_final_and_its_warning_keeps_the_secret(
    pager, hook, warnings, status
):
    hook.answer = lambda page: status
    paging = pager(webhook=hook.url)
    paging.hear([alert()])
    paging.close()
    (warning,) = warnings
    assert (len(hook.requests), f"HTTP status {status}" in warning) == (1, True)
    assert SECRET not in warning


def test_an_answer_that_trickles_in_runs_out_of_time(pager, hook, warnings, monkeypatch):
    monkeypatch.setattr(Webhook, "patience", 0.3)
    monkeypatch.setattr(Webhook, "tries", 1)
    hook.answer, started = lambda page: "trickle", time.monotonic()
    pager(webhook=hook.url).hear([alert()])
    eventually(lambda: warnings)
    assert ("given up" in warnings[0], time.monotonic() - started < 10) == (True, True)


def test_https_needs_a_certificate_that_is_trusted(pager, hook, warnings, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    request = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    accept = hook.get_request
    hook.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), ("", 0))
    pager(webhook=hook.url.replace("http", "https")).hear([EVIL])
    eventually(lambda: warnings)
    assert ("CERTIFICATE_VERIFY_FAILED" in warnings[0], hook.pages) == (True, [])
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    eventually(lambda: hook.pages == [EVIL])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"webhook": f"example.invalid/{SECRET}"}, "--webhook is no URL"),
        ({"webhook": f"https://example.invalid:{SECRET}/"}, "--webhook is no URL"),
        ({"webhook": f"https://a {SECRET}/"}, "--webhook is no URL"),
        ({"webhook": f"file:///{SECRET}"}, "--webhook is no URL"),
        ({"syslog": "example.invalid:514"}, "udp://HOST:PORT"),
        ({"syslog": "tls://example.invalid"}, "udp://HOST:PORT"),
        ({"on_alert": " "}, "is empty"),
        ({"alert_rate": 0}, "from 1"),
        ({"head_file": "heads"}, "give --log too"),
        ({"head_file": "log", "log": "./log"}, "give two files"),
        ({"head_file": "/no/such/folder", "log": "log"}, "cannot write"),
    ],
)
def test_a_bad_option_is_named_at_once(options, words):
    with pytest.raises(UnderwatchError, match=words) as caught:
        Pager(**options)
    assert SECRET not in str(caught.value)

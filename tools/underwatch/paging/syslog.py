"""Pages through syslog: the local daemon, or a server."""

import errno
import os
import re
import socket
import time
from urllib.parse import urlsplit

from underwatch.errors import UnderwatchError
from underwatch.log.event import COMMON_FIELDS
from underwatch.paging.receiver import Page, encode
from underwatch.paths import AnyPath

LOCAL_SOCKET = "/dev/log"
_PORT = 514
_DAEMON = 3  # the facility
_LEVELS = {"critical": 2, "high": 3, "medium": 4, "low": 5}
_INFO = 6
# What RFC 5426 asks a server to take, and rsyslog's default, less room for the header.
_LONGEST_DATAGRAM, _LONGEST_LINE = 1700, 7800
_ESSENTIALS = (*COMMON_FIELDS, "severity", "kind", "detail", "count", "reason")
_LONGEST_ESSENTIAL = 120


class Syslog:
    name = "--syslog"
    tries = 12
    patience = 10.0

    def __init__(self, address: AnyPath) -> None:
        text = os.fspath(address)
        self._path = LOCAL_SOCKET if text == "local" else text
        self._scheme, self._server = "", ("", 0)
        if "://" in text or "/" not in self._path:
            self._scheme, self._server = _parse_server(text)

    def deliver(self, page: Page, seconds: float) -> None:
        if self._scheme == "tcp":
            with socket.create_connection(self._server, seconds) as connection:
                connection.sendall(_for_server(page, _LONGEST_LINE) + b"\n")
        elif self._scheme == "udp":
            family, *_, address = socket.getaddrinfo(*self._server, type=socket.SOCK_DGRAM)[0]
            with socket.socket(family, socket.SOCK_DGRAM) as sender:
                sender.settimeout(seconds)
                sender.sendto(_for_server(page, _LONGEST_DATAGRAM), address)
        else:
            try:
                self._send_locally(socket.SOCK_DGRAM, _for_daemon(page), seconds)
            except OSError as error:
                if error.errno != errno.EPROTOTYPE:
                    raise
                self._send_locally(socket.SOCK_STREAM, _for_daemon(page) + b"\n", seconds)

    def _send_locally(self, kind: socket.SocketKind, message: bytes, seconds: float) -> None:
        with socket.socket(socket.AF_UNIX, kind) as sender:
            sender.settimeout(seconds)
            sender.connect(self._path)
            sender.sendall(message)


def _parse_server(text: str) -> tuple[str, tuple[str, int]]:
    try:
        url = urlsplit(text)
        if url.scheme in ("udp", "tcp") and url.hostname and url.hostname.encode("idna"):
            return url.scheme, (url.hostname, url.port or _PORT)
    except ValueError:
        pass
    raise UnderwatchError(
        f"--syslog is {text!r}: give local, a socket's path, udp://HOST:PORT or tcp://HOST:PORT"
    )


def _priority(page: Page) -> int:
    return _DAEMON * 8 + _LEVELS.get(page.get("severity", ""), _INFO)


def _for_server(page: Page, limit: int) -> bytes:
    """RFC 5424. Nothing in the header comes from the watched machine."""
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    host = re.sub("[^!-~]", "", socket.gethostname())[:255] or "-"
    subject = "alert" if "severity" in page else "head"
    header = f"<{_priority(page)}>1 {now} {host} underwatch {os.getpid()} {subject} - "
    return header.encode() + _fitted(page, limit)


def _for_daemon(page: Page) -> bytes:
    """As syslog(3) writes it, since the journal does not parse RFC 5424. The daemon adds a time."""
    return f"<{_priority(page)}>underwatch[{os.getpid()}]: ".encode() + _fitted(page, _LONGEST_LINE)


def _fitted(page: Page, limit: int) -> bytes:
    """A server would cut a long message, and leave no JSON."""
    message, longest = encode(page), _LONGEST_ESSENTIAL
    while len(message) > limit and longest:
        kept = {name: page[name] for name in _ESSENTIALS if name in page}
        for name in kept.keys() & {"machine", "kind", "detail", "reason"}:
            kept[name] = kept[name][:longest]
        message, longest = encode(kept | {"truncated": True}), longest // 2
    return message

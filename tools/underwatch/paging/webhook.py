"""Pages by an HTTP POST. Any part of the URL may be a secret, so no message quotes it."""

import base64
import http.client
import socket
import ssl
import threading
from contextlib import closing, suppress
from http import HTTPStatus
from urllib.parse import quote, unquote_to_bytes, urlsplit

from underwatch.errors import UnderwatchError
from underwatch.paging.receiver import DeliveryError, Page, RefusedError, encode
from underwatch.version import __version__

_CONNECTIONS: dict[str, type[http.client.HTTPConnection]] = {
    "http": http.client.HTTPConnection,
    "https": http.client.HTTPSConnection,
}
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_URL_PUNCTUATION = "%/?:@!$&'()*+,;=[]"


class Webhook:
    name = "--webhook"
    tries = 12
    patience = 10.0

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url.strip())
            self._kind = _CONNECTIONS[parts.scheme]
            self._host = (parts.hostname or "").encode("idna").decode()
            self._port = parts.port or self._kind.default_port
            http.client.HTTPConnection(self._host, self._port)  # This checks the name.
            target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
            self._target = quote(target, _URL_PUNCTUATION)
        except (KeyError, ValueError, http.client.InvalidURL):
            self._host = ""
        if not self._host:
            raise UnderwatchError("--webhook is no URL: give one that starts with https://")
        self._headers = {
            "Content-Type": "application/json",
            "User-Agent": f"underwatch/{__version__}",
        }
        if parts.username is not None:
            login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
            self._headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"

    def deliver(self, page: Page, seconds: float) -> None:
        try:
            status = self._post(encode(page), seconds)
        except ssl.SSLError as error:
            raise DeliveryError(f"TLS failed with {error.reason}") from None
        except http.client.HTTPException:
            raise DeliveryError("no HTTP answer came") from None
        if status in _PASSING or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise DeliveryError(f"HTTP status {status}")
        if status >= HTTPStatus.BAD_REQUEST:
            raise RefusedError(f"HTTP status {status}")
        if status >= HTTPStatus.MULTIPLE_CHOICES:
            raise RefusedError(f"HTTP status {status}, and no redirect is followed")

    def _post(self, body: bytes, seconds: float) -> int:
        with closing(self._kind(self._host, self._port, timeout=seconds)) as connection:
            # The socket's own limit starts anew with each byte that trickles in.
            limit = threading.Timer(seconds, _hang_up, [connection])
            limit.daemon = True
            limit.start()
            try:
                connection.request("POST", self._target, body, self._headers)
                with connection.getresponse() as answer:
                    return answer.status
            finally:
                limit.cancel()


def _hang_up(connection: http.client.HTTPConnection) -> None:
    if line := connection.sock:
        with suppress(OSError):
            socket.socket.shutdown(line, socket.SHUT_RDWR)

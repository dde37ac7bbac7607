"""The link over Ethernet: TLS with a pre-shared key, which Python's own module cannot do yet."""

import ctypes
import functools
import re
import select
import socket
import threading
import time
from ctypes import c_char_p, c_int, c_long, c_uint, c_void_p
from pathlib import Path
from urllib.parse import unquote, urlsplit

from underwatch.errors import UnderwatchError
from underwatch.log.port import POLL_INTERVAL, Port, PortGoneError

SCHEME = "tls://"
DEFAULT_PORT = 7577
KEY_SIZE = 32
_PATIENCE = 10  # seconds
_SECONDS_BETWEEN_PROBES = 2
_RECORD_SIZE = 16384
_RECORDS_AT_ONCE = 64

_IDENTITY, _CIPHER = b"underwatch\0", b"PSK-CHACHA20-POLY1305"
_SET_MAX_VERSION, _TLS_1_2 = 124, 0x303
_WANT_READ, _WANT_WRITE = 2, 3
_GiveKey = ctypes.CFUNCTYPE(c_uint, c_void_p, c_char_p, c_void_p, c_uint, c_void_p, c_uint)


def open_port(name: str, baud: int) -> "Port | SecurePort":
    return SecurePort(name) if name.lower().startswith(SCHEME) else Port(name, baud)


@functools.cache
def _openssl() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libssl.so.3")
    except OSError:
        raise UnderwatchError(
            "this host lacks OpenSSL 3: on Debian, `apt install libssl3`"
        ) from None
    for name in ("TLS_client_method", "SSL_CTX_new", "SSL_new"):
        getattr(library, name).restype = ctypes.POINTER(c_int)
    return library


def _read_key(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(4096)
    except OSError as error:
        raise UnderwatchError(f"cannot read {path} ({error.strerror}): check the path") from None
    digits = data.replace(b"\0", b"").strip(b"\xef\xbb\xbf\xff\xfe \t\r\n")  # In any encoding.
    if not re.fullmatch(b"[0-9a-fA-F]{%d}" % (2 * KEY_SIZE), digits):
        raise UnderwatchError(f"{path} holds no key: make one with `openssl rand -hex {KEY_SIZE}`")
    return bytes.fromhex(digits.decode())


def _parse(name: str) -> tuple[tuple[str, int], bytes]:
    try:
        url = urlsplit(name)
        if not url.hostname or not url.query.startswith("key=") or url.path.strip("/"):
            raise ValueError
        address = url.hostname, url.port or DEFAULT_PORT
    except ValueError:
        raise UnderwatchError(f"cannot open {name}: give {SCHEME}HOST[:PORT]?key=FILE") from None
    return address, _read_key(Path(unquote(url.query.removeprefix("key="))).expanduser())


class SecurePort:
    """As a Port. One thread may read while another writes."""

    def __init__(self, name: str) -> None:
        address, key = _parse(name)
        self._library, self._lock = _openssl(), threading.Lock()
        try:
            self._socket = socket.create_connection(address, _PATIENCE)
        except OSError as error:
            raise UnderwatchError(
                f"cannot open {name}: {error.strerror or error}: check that the machine is up"
            ) from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        # A machine that has restarted knows nothing of us, and says so only to what we send.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
            self._socket.setsockopt(socket.IPPROTO_TCP, option, _SECONDS_BETWEEN_PROBES)
        self._socket.setblocking(False)
        self._buffer = ctypes.create_string_buffer(_RECORD_SIZE)
        self._tls = self._begin(key)
        try:
            self._finish("SSL_connect")
        except PortGoneError:
            self.close()
            raise UnderwatchError(
                f"cannot open {name}: it does not answer to this key: check `link_key` and the port"
            ) from None

    def _begin(self, key: bytes) -> object:
        def give_key(*arguments: int) -> int:
            identity, place = arguments[2], arguments[4]
            ctypes.memmove(identity, _IDENTITY, len(_IDENTITY))
            ctypes.memmove(place, key, len(key))
            return len(key)

        library, self._give_key = self._library, _GiveKey(give_key)
        context = library.SSL_CTX_new(library.TLS_client_method())
        library.SSL_CTX_set_psk_client_callback(context, self._give_key)
        # Any other cipher or version would take a certificate in place of the key.
        is_strict = library.SSL_CTX_set_cipher_list(context, _CIPHER) and library.SSL_CTX_ctrl(
            context, _SET_MAX_VERSION, c_long(_TLS_1_2), None
        )
        tls = library.SSL_new(context) if is_strict else None
        library.SSL_CTX_free(context)
        if not tls:
            self._socket.close()
            raise UnderwatchError(
                f"this host's OpenSSL lacks {_CIPHER.decode()}: use another build"
            )
        library.SSL_set_fd(tls, self._socket.fileno())
        return tls

    def _try(self, function: str, *arguments: object) -> int:
        """Gives its result, or what it waits for as a negative number."""
        with self._lock:
            if self._tls is None:
                raise PortGoneError
            self._library.ERR_clear_error()
            if (result := int(getattr(self._library, function)(self._tls, *arguments))) > 0:
                return result
            if (error := self._library.SSL_get_error(self._tls, result)) in (
                _WANT_READ,
                _WANT_WRITE,
            ):
                return -int(error)
            raise PortGoneError

    def _wait(self, wanted: int) -> None:
        sides = ([self._socket], []) if wanted == _WANT_READ else ([], [self._socket])
        try:
            select.select(*sides, [], POLL_INTERVAL)
        except (OSError, ValueError):
            raise PortGoneError from None

    def _finish(self, function: str, *arguments: object) -> None:
        deadline = time.monotonic() + _PATIENCE
        while (result := self._try(function, *arguments)) < 0:
            if time.monotonic() > deadline:
                raise PortGoneError
            self._wait(-result)

    def read(self) -> bytes:
        self._wait(_WANT_READ)
        records: list[bytes] = []
        try:
            while len(records) < _RECORDS_AT_ONCE:
                if (size := self._try("SSL_read", self._buffer, _RECORD_SIZE)) < 0:
                    break
                records.append(ctypes.string_at(self._buffer, size))
        except PortGoneError:
            if not records:
                raise
        return b"".join(records)

    def write(self, data: bytes) -> None:
        try:
            self._finish("SSL_write", data, len(data))
        except PortGoneError:
            self.close()

    def close(self) -> None:
        with self._lock:
            if self._tls is not None:
                self._library.SSL_free(self._tls)
            self._tls = None
            self._socket.close()

"""Finds the files' data in an SMB2 connection, and encrypts it. The layouts are from [MS-SMB2]."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from underwatch.errors import UnderwatchError

KEY_SIZE = 32
_BLOCK = 16
_LENGTH, _HEADER = 4, 64
_MAX_KEPT = 1 << 16  # Of a message. All but its data lies within this.
_MAX_PENDING = 1 << 16
_TREE_CONNECT, _CREATE, _CLOSE, _READ, _WRITE, _IOCTL = 3, 5, 6, 8, 9, 11
_STATUS_PENDING, _PIPE_SHARE, _SIGNED = 0x103, 2, 8
# FSCTL_SRV_COPYCHUNK, its _WRITE form, and FSCTL_DUPLICATE_EXTENTS_TO_FILE.
_SERVER_COPIES = (0x1440F2, 0x1480F2, 0x98344)
_NO_SUCH_CONTROL = struct.pack("<I", 0x93FFC)  # The last function of a file system.


class ShareError(UnderwatchError):
    """The connection does something that would get round the encryption."""


def crypt(key: bytes, file: int, offset: int, data: bytes) -> bytes:
    """AES-256-CTR, under a key for the server's number of the file. It is its own inverse."""
    info = b"underwatch share 1" + file.to_bytes(8, "little")
    own_key = HKDF(hashes.SHA256(), KEY_SIZE, None, info).derive(key)
    block, lead = divmod(offset, _BLOCK)
    cipher = Cipher(algorithms.AES(own_key), modes.CTR(block.to_bytes(_BLOCK, "big")))
    return cipher.encryptor().update(bytes(lead) + data)[lead:]


def decrypt(key: bytes, file: int, offset: int, data: bytes) -> bytes:
    """A block of zeros on the server was never written, and stays zeros."""
    plain = bytearray(crypt(key, file, offset, data))
    for start in range(-offset % _BLOCK, len(data) - _BLOCK + 1, _BLOCK):
        if not any(data[start : start + _BLOCK]):
            plain[start : start + _BLOCK] = bytes(_BLOCK)
    return bytes(plain)


class _Span(NamedTuple):
    """Of a frame: a file's data, or without `file` a control code that is to be spoilt."""

    start: int
    end: int
    file: int | None = None
    offset: int = 0


def _field(data: bytes, at: int, size: int) -> int | None:
    """None until it has come."""
    return int.from_bytes(data[at : at + size], "little") if at + size <= len(data) else None


class _Stream:
    """One direction. Its bytes come in pieces of any size, and each piece must go on at once."""

    def __init__(self) -> None:
        self.kept, self.position = b"", 0

    def pieces(self, data: bytes) -> Iterator[tuple[int, bytes, bool]]:
        """Each part that lies in one frame: its place there, and whether it ends the frame."""
        while data:
            size = _LENGTH + (
                int.from_bytes(self.kept[1:_LENGTH], "big") if self.position >= _LENGTH else 0
            )
            piece, data, start = (
                data[: size - self.position],
                data[size - self.position :],
                self.position,
            )
            self.kept, self.position = (self.kept + piece)[:_MAX_KEPT], start + len(piece)
            size = _LENGTH + int.from_bytes(self.kept[1:_LENGTH], "big")
            yield start, piece, self.position == size
            if self.position == size:
                self.kept, self.position = b"", 0

    def messages(self) -> Iterator[tuple[int, bytes]]:
        """Those of this frame whose header has come, each with its place."""
        at = _LENGTH
        while len(message := self.kept[at:]) >= _HEADER and self.kept[0] == 0:
            if message[:4] != b"\xfeSMB":
                raise ShareError("the mount uses SMB1, sealing or compression: mount without them")
            yield at, message
            if not (step := _field(message, 20, 4)):
                return
            if (at := at + step) + 2 * _HEADER > _MAX_KEPT:
                raise ShareError("a compound request is too long to follow: mount again")


class Connection:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._out, self._in = _Stream(), _Stream()
        self._files: dict[bytes, int] = {}  # The server's number of the file behind each handle.
        self._reads: dict[bytes, tuple[int, int]] = {}  # By the message's id.
        self._pipe_trees: set[bytes] = set()

    def send(self, data: bytes) -> bytes:
        result = b""
        for start, piece, _ in self._out.pieces(data):
            spans = [each for at, m in self._out.messages() if (each := self._request(at, m))]
            result += self._change(piece, start, spans, encrypts=True)
        return result

    def receive(self, data: bytes) -> bytes:
        result = b""
        for start, piece, is_last in self._in.pieces(data):
            messages = list(self._in.messages())
            spans = [each for at, message in messages if (each := self._response(at, message))]
            result += self._change(piece, start, spans, encrypts=False)
            for _, message in messages if is_last else ():
                self._learn(message)
        return result

    def _change(self, piece: bytes, start: int, spans: list[_Span], encrypts: bool) -> bytes:
        changed = bytearray(piece)
        for span in spans:
            low, high = max(span.start, start), min(span.end, start + len(piece))
            if low >= high:
                continue
            data = _NO_SUCH_CONTROL[low - span.start : high - span.start]
            if span.file is not None:
                place = (self._key, span.file, span.offset + low - span.start)
                data = (crypt if encrypts else decrypt)(*place, piece[low - start : high - start])
            changed[low - start : high - start] = data
        return bytes(changed)

    def _request(self, at: int, message: bytes) -> _Span | None:
        command, body = _field(message, 12, 2), message[_HEADER:]
        if command == _IOCTL and _field(body, 4, 4) in _SERVER_COPIES:
            return _Span(at + _HEADER + 4, at + _HEADER + 8)  # The client then copies by itself.
        if command == _CLOSE and len(body) >= 24:
            self._files.pop(body[8:24], None)
        if command not in (_READ, _WRITE) or len(body) < 32 or message[36:40] in self._pipe_trees:
            return None
        start, size, offset, handle = struct.unpack_from("<2xHIQ16s", body)
        if message[16] & _SIGNED:
            raise ShareError(
                "the mount signs its messages, so they cannot be changed: turn that off"
            )
        if (file := self._files.get(handle)) is None:
            raise ShareError("the server does not number a file: mount with `serverino`")
        if command == _WRITE:
            return _Span(at + start, at + start + size, file, offset)
        if len(self._reads) >= _MAX_PENDING:
            raise ShareError("too many reads are unanswered: mount again")
        self._reads[message[24:32]] = file, offset
        return None

    def _response(self, at: int, message: bytes) -> _Span | None:
        read, size = self._reads.get(message[24:32]), _field(message, _HEADER + 4, 4)
        if not read or size is None or _field(message, 8, 4) != 0:
            return None
        start = at + message[_HEADER + 2]
        return _Span(start, start + size, *read)

    def _learn(self, message: bytes) -> None:
        command, status, body = _field(message, 12, 2), _field(message, 8, 4), message[_HEADER:]
        if status != _STATUS_PENDING:
            self._reads.pop(message[24:32], None)
        if status == 0 and command == _TREE_CONNECT and _field(body, 2, 1) == _PIPE_SHARE:
            self._pipe_trees.add(message[36:40])
        at = _field(body, 80, 4) if status == 0 and command == _CREATE else None
        while at and len(context := message[at:]) >= 16 and len(self._files) < _MAX_PENDING:
            step, name_at, name_size, data_at = struct.unpack_from("<IHH2xH", context)
            if context[name_at:][:name_size] == b"QFid" and (file := _field(context, data_at, 8)):
                self._files[body[64:80]] = file
            at = step and at + step

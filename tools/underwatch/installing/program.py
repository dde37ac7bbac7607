"""underwatch.efi as a file: the settings sealed in it, and its Authenticode signature."""

import struct
import tempfile
from pathlib import Path
from typing import NamedTuple, Self

from underwatch import host
from underwatch.errors import UnderwatchError
from underwatch.paths import AnyPath, data_file

# The slot in uefi-loader/SettingsSource.c.
_MARKER = b"underwatch sealed settings 1".ljust(32, b"\0")
_ROOM = 16 << 10
_SLOT = struct.Struct(f"<{len(_MARKER)}sI{_ROOM}s")
_IN_EVERY_VERSION = ("underwatch.conf".encode("utf-16-le"), b"booting unwatched")

# The PE format: where the DOS header points to the PE header, and two fields from there.
_HEADER_POINTER = slice(0x3C, 0x40)
_CHECKSUM = 0x58
_CERTIFICATES = 0xA8


def is_underwatch(program: bytes) -> bool:
    return all(text in program for text in _IN_EVERY_VERSION)


def sealed_settings(program: bytes) -> bytes | None:
    start = program.find(_MARKER)
    if not 0 <= start <= len(program) - _SLOT.size:
        return None
    _, size, text = _SLOT.unpack_from(program, start)
    return bytes(text[:size]) or None


def plain() -> bytes:
    return data_file("underwatch.efi").read_bytes()


def _seal(settings: bytes) -> bytes:
    if len(settings) > _ROOM:
        raise UnderwatchError(f"signed settings take up to {_ROOM} bytes: remove some comments")
    before, rest = plain().split(_MARKER)
    return before + _SLOT.pack(_MARKER, len(settings), settings) + rest[_SLOT.size - len(_MARKER) :]


def _without_signature(program: bytes, size: int) -> bytes:
    header = int.from_bytes(program[_HEADER_POINTER], "little")
    bare = bytearray(program[:size])
    bare[header + _CHECKSUM : header + _CHECKSUM + 4] = bytes(4)
    bare[header + _CERTIFICATES : header + _CERTIFICATES + 8] = bytes(8)
    return bytes(bare)


class Signer(NamedTuple):
    key: Path
    cert: Path

    @classmethod
    def of(cls, key: AnyPath | None, cert: AnyPath | None) -> Self | None:
        if key is None and cert is None:
            return None
        if key is None or cert is None:
            raise UnderwatchError("signing takes a key and its certificate: give --key and --cert")
        for option, file in (("--key", key), ("--cert", cert)):
            if b"-----BEGIN " not in Path(file).read_bytes():
                raise UnderwatchError(f"{option}: {file} is not PEM: convert it with `openssl`")
        return cls(Path(key).absolute(), Path(cert).absolute())

    def sign(self, settings: bytes, present: bytes | None = None) -> bytes:
        """Returns `present` if it will do. Each signing gives other bytes, and so an alert."""
        host.require("sbsign", "sbverify")
        sealed = _seal(settings)
        size = len(sealed)
        with tempfile.TemporaryDirectory() as folder:
            unsigned, signed = Path(folder, "unsigned"), Path(folder, "signed")
            if present and _without_signature(present, size) == _without_signature(sealed, size):
                signed.write_bytes(present)
                if self._vouches_for(signed):
                    return present
            unsigned.write_bytes(sealed)
            try:
                host.run(
                    "sbsign", "--key", self.key, "--cert", self.cert, "--output", signed, unsigned
                )
            except host.ToolError as error:
                raise UnderwatchError(
                    f"cannot sign ({error}): check that {self.key} is the key of {self.cert}"
                ) from None
            return signed.read_bytes()

    def _vouches_for(self, program: Path) -> bool:
        try:
            host.run("sbverify", "--cert", self.cert, program)
        except host.ToolError:
            return False
        return True

"""Messages to and from the guest agent. tools/agent/wire.h describes them."""

import enum
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

END, ESCAPE = b"\xc0", b"\xdb"
ESCAPED_END, ESCAPED_ESCAPE = b"\xdb\xdc", b"\xdb\xdd"
HEADER = struct.Struct("<cI")
MAX_FROM_GUEST = 4096
MAX_FRAME = 2 * (HEADER.size + MAX_FROM_GUEST)


class Kind(bytes, enum.Enum):
    RUN = b"X"
    KILL = b"K"
    ASK = b"A"
    POWER_OFF = b"P"
    REBOOT = b"B"
    READY = b"R"
    STDOUT = b"O"
    STDERR = b"E"
    GONE = b"G"
    STATUS = b"S"


PAYLOAD_SIZES_FROM_GUEST: dict[bytes, range] = {
    Kind.READY.value: range(1),
    Kind.GONE.value: range(1),
    Kind.STDOUT.value: range(MAX_FROM_GUEST + 1),
    Kind.STDERR.value: range(MAX_FROM_GUEST + 1),
    Kind.STATUS.value: range(1, 2),
}


class Message(NamedTuple):
    kind: Kind
    job: int = 0
    payload: bytes = b""


def encode(message: Message) -> bytes:
    body = HEADER.pack(message.kind.value, message.job) + message.payload
    if message.kind.value not in PAYLOAD_SIZES_FROM_GUEST:
        body += zlib.adler32(body).to_bytes(4, "little")
    return END + body.replace(ESCAPE, ESCAPED_ESCAPE).replace(END, ESCAPED_END) + END


class Decoder:
    """Holds at most one frame, whatever the guest sends."""

    def __init__(self) -> None:
        self._partial = b""

    def feed(self, data: bytes) -> Iterator[Message | None]:
        """Yields None for each frame that the agent cannot have sent."""
        *frames, rest = (self._partial + data).split(END)
        self._partial = rest[: MAX_FRAME + 1]
        return (_decode(frame) for frame in frames if frame)


def _decode(frame: bytes) -> Message | None:
    body = frame.replace(ESCAPED_END, END).replace(ESCAPED_ESCAPE, ESCAPE)
    if len(body) < HEADER.size:
        return None
    kind, job = HEADER.unpack_from(body)
    payload = body[HEADER.size :]
    if len(payload) not in PAYLOAD_SIZES_FROM_GUEST.get(kind, ()):
        return None
    return Message(Kind(kind), job, payload)

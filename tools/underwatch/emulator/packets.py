"""The little that the gateway reads of a guest's frames, and the answers that it gives itself."""

import struct
from ipaddress import IPv4Address
from typing import NamedTuple

TCP, UDP = 6, 17
ARP = b"\x08\x06"
_IPV4 = b"\x08\x00\x45"  # With no options.
_IP = struct.Struct(">2xH2xHBB2x4s4s")
_ETHERNET_SIZE, _UDP_SIZE, _DNS_SIZE = 14, 8, 12
_TCP = struct.Struct(">HHIIBBHHH")
_SYN, _RST, _ACK = 2, 4, 16
_MORE_OR_OFFSET = 0x3FFF
_ADDRESS_QUESTION = b"\0\1\0\1"
_ANSWER, _NO_SUCH_NAME = 0x8580, 3


class Packet(NamedTuple):
    frame: bytes
    protocol: int
    source: bytes
    target: bytes
    segment: bytes

    @property
    def port(self) -> int:
        return int.from_bytes(self.segment[2:4])

    @property
    def opens_connection(self) -> bool:
        return self.protocol == TCP and self.segment[13] & (_SYN | _ACK) == _SYN


def parse(frame: bytes) -> Packet | None:
    """Only a whole TCP or UDP packet. A fragment could hide its port."""
    if frame[12:15] != _IPV4 or len(frame) < _ETHERNET_SIZE + _IP.size:
        return None
    size, fragment, _, protocol, source, target = _IP.unpack_from(frame, _ETHERNET_SIZE)
    segment = frame[_ETHERNET_SIZE + _IP.size : _ETHERNET_SIZE + size]
    least = {TCP: _TCP.size, UDP: _UDP_SIZE}.get(protocol)
    if least is None or len(segment) < least or fragment & _MORE_OR_OFFSET:
        return None
    return Packet(frame, protocol, source, target, segment)


def _with_checksum(data: bytes, at: int, covered: bytes = b"") -> bytes:
    total = int.from_bytes(covered + data + bytes(len(data) % 2)) % 0xFFFF
    return data[:at] + (0xFFFF - total).to_bytes(2) + data[at + 2 :]


def _reply(to: Packet, rest: bytes, checksum_at: int) -> bytes:
    segment, ends = to.segment[2:4] + to.segment[:2] + rest, to.target + to.source
    segment = _with_checksum(
        segment, checksum_at, ends + struct.pack(">HH", to.protocol, len(segment))
    )
    header = (
        _IPV4[2:] + _IP.pack(_IP.size + len(segment), 0, 64, to.protocol, to.target, to.source)[1:]
    )
    return to.frame[6:12] + to.frame[:6] + _IPV4[:2] + _with_checksum(header, 10) + segment


def refusal(call: Packet) -> bytes:
    acknowledged = (_TCP.unpack_from(call.segment)[2] + 1) % (1 << 32)
    return _reply(call, _TCP.pack(0, 0, 0, acknowledged, 5 << 4, _RST | _ACK, 0, 0, 0)[4:], 16)


def name_answer(query: Packet, label: bytes, address: IPv4Address) -> bytes:
    """The address, for any name that ends in the label (RFC 1035, section 4.1)."""
    message = query.segment[_UDP_SIZE:]
    name, _, rest = message[_DNS_SIZE:].partition(b"\0")
    is_known = name.lower().endswith(bytes([len(label)]) + label)
    record = b"\xc0\x0c" + _ADDRESS_QUESTION + struct.pack(">IH", 60, 4) + address.packed
    records = [record] if is_known and rest.startswith(_ADDRESS_QUESTION) else []
    flags = _ANSWER | (0 if is_known else _NO_SUCH_NAME)
    answer = message[:2] + struct.pack(">5H", flags, 1, len(records), 0, 0)
    answer += name + b"\0" + rest[:4] + b"".join(records)
    return _reply(query, struct.pack(">HH", _UDP_SIZE + len(answer), 0) + answer, 6)

"""Encrypts the files on an SMB share, between the guest kernel's client and its socket.

The kernel's own functions move the data in and out of its buffers, so that their kind, which
changes from release to release, does not matter.
"""

import errno
from dataclasses import dataclass, field
from ipaddress import IPv4Address

from underwatch.policy.smb import Connection, ShareError
from underwatch.probes import Hit, Probes

NAME = "share"
DEFAULT_PORT = 445
_PIECE = 1 << 16
_HEAD = 4096  # Before the data in a buffer, for a message of our own.
_ITER_SOURCE = 1
_MSG_NOSIGNAL = 0x4000
_TIMEOUT = 600


@dataclass(frozen=True)
class Server:
    address: IPv4Address
    port: int
    key: bytes = field(repr=False)


class Share:
    def __init__(self, probes: Probes, server: Server) -> None:
        self._probes, self._server = probes, server
        self._connections: dict[int, Connection] = {}

        def is_ours(sk: str) -> str:
            address = int.from_bytes(server.address.packed, "little")
            return (
                f"{sk}.__sk_common.skc_daddr == {address} and {sk}.sk_kern_sock"
                f" and port({sk}.__sk_common.skc_dport) == {server.port}"
            )

        for place, callback, when in (
            ("tcp_connect", self._connect, is_ours("sk")),
            ("inet_sendmsg", self._send, is_ours("sock.sk")),
            ("inet_recvmsg:return", self._receive, f"retval > 0 and {is_ours('sock.sk')}"),
        ):
            probes.add(place, callback, when=when, timeout=_TIMEOUT, otherwise="-ECONNABORTED")

    def _connect(self, hit: Hit) -> None:
        self._connections[hit["sk"]] = Connection(self._server.key)

    def _change(self, hit: Hit, direction: str, data: bytes) -> bytes | None:
        """A connection that was not followed from its start fails, and the client makes anew."""
        connection = self._connections.get(sk := hit["sock.sk"])
        try:
            if connection:
                return (connection.send if direction == "send" else connection.receive)(data)
        except ShareError as error:
            del self._connections[sk]
            self._probes.alert(NAME, f"{self._server.address}: {error}")
        hit.returns(-errno.ECONNABORTED)
        return None

    def _send(self, hit: Hit) -> None:
        size = min(hit["size"], _PIECE)
        with hit.buffer(_HEAD + size) as own:
            size = hit.call("_copy_from_iter", own + _HEAD, size, hit["address_of(msg.msg_iter)"])
            if (data := self._change(hit, "send", hit.read(own + _HEAD, size))) is None:
                return
            hit.write(own + _HEAD, data)
            vector = own + hit['sizeof("struct msghdr")']
            message = f'cast("struct msghdr *", {own})'
            pointers = b"".join(each.to_bytes(8, "little") for each in (own + _HEAD, size))
            hit.write(own, bytes(vector - own) + pointers)
            hit[f"{message}.msg_flags"] = _MSG_NOSIGNAL
            source = hit[f"address_of({message}.msg_iter)"]
            hit.call("iov_iter_kvec", source, _ITER_SOURCE, vector, 1, size)
            # The cipher has moved on, so a part that is not sent is the end of the connection.
            left = size
            while left and (sent := hit.call("tcp_sendmsg", hit["sock.sk"], own, left)) > 0:
                left -= sent
            hit.returns(-errno.ECONNABORTED if left else size)

    def _receive(self, hit: Hit) -> None:
        size, target = hit["retval"], hit["address_of(msg.msg_iter)"]
        if hit["msg.msg_iter.iter_type == ITER_DISCARD"]:
            self._change(hit, "receive", bytes(size))
            return
        with hit.buffer(size) as own:
            hit.call("iov_iter_revert", target, size)
            hit["msg.msg_iter.data_source"] = 1
            hit.call("_copy_from_iter", own, size, target)
            hit["msg.msg_iter.data_source"] = 0
            received = hit.read(own, size)
            if (data := self._change(hit, "receive", received)) not in (None, received):
                hit.write(own, data or b"")
                hit.call("iov_iter_revert", target, size)
                hit.call("_copy_to_iter", own, size, target)

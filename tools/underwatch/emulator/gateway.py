"""The other end of the emulated network's cable. It leads to a few ports of the host's loopback."""

import collections
import select
import socket
import struct
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from underwatch.emulator import packets
from underwatch.emulator.slirp import Slirp
from underwatch.errors import UnderwatchError

NETWORK = IPv4Network("10.0.2.0/24")
HOST, NAME_SERVER, GUEST = NETWORK[2], NETWORK[3], NETWORK[15]
HOST_NAME = "host"

_EVERYONE = IPv4Address("255.255.255.255")
_DNS_PORT, _DHCP_PORT = 53, 67
_LARGEST_FRAME = 65536
_FRAMES_AT_ONCE = 64
_MOST_WAITING = 8192
_PCAP_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, _LARGEST_FRAME, 1)


class Gateway:
    def __init__(
        self, exposed: Collection[int], forwards: Iterable[tuple[int, int]], capture: Path | None
    ) -> None:
        self._exposed = exposed
        self._waiting: collections.deque[bytes] = collections.deque(maxlen=_MOST_WAITING)
        self._closing = threading.Event()
        with ExitStack() as self._resources:
            ends = socket.socketpair(type=socket.SOCK_DGRAM)
            self._near_end, self.far_end = map(self._resources.enter_context, ends)
            self._near_end.setblocking(False)
            self._slirp = Slirp(NETWORK, HOST, NAME_SERVER, GUEST, self.send)
            self._resources.callback(self._slirp.close)
            for host_port, guest_port in forwards:
                if not self._slirp.forward(host_port, guest_port):
                    raise UnderwatchError(
                        f"--forward: cannot listen on port {host_port}: choose a free one"
                    )
            self._capture = capture and self._resources.enter_context(capture.open("wb", 0))
            if self._capture:
                self._capture.write(_PCAP_HEADER)
            self._resources = self._resources.pop_all()
        self._thread = threading.Thread(target=self._run, name="underwatch gateway", daemon=True)
        self._thread.start()

    def send(self, frame: bytes) -> None:
        """Any thread may call it, and none waits."""
        self._waiting.append(frame)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._resources.close()

    def _run(self) -> None:
        while not self._closing.is_set():
            events = select.POLLIN | (select.POLLOUT if self._waiting else 0)
            self._slirp.wait({self._near_end.fileno(): events})
            with suppress(BlockingIOError):
                for _ in range(_FRAMES_AT_ONCE):
                    self._take(self._near_end.recv(_LARGEST_FRAME))
            with suppress(BlockingIOError):
                while self._waiting:
                    self._near_end.send(self._waiting[0])
                    self._record(self._waiting.popleft())

    def _record(self, frame: bytes) -> None:
        if self._capture:
            stamp = divmod(time.time_ns() // 1000, 1_000_000)
            self._capture.write(struct.pack("<4I", *stamp, len(frame), len(frame)) + frame)

    def _take(self, frame: bytes) -> None:
        """libslirp would open any connection. It opens none for a TCP packet but the first."""
        self._record(frame)
        if (packet := packets.parse(frame)) is None:
            if frame[12:14] == packets.ARP:
                self._slirp.take(frame)
            return
        is_udp, to_host = packet.protocol == packets.UDP, packet.target == HOST.packed
        if is_udp and packet.port == _DHCP_PORT:
            may_pass = to_host or packet.target == _EVERYONE.packed
        else:
            is_new = is_udp or packet.opens_connection
            may_pass = to_host and (packet.port in self._exposed or not is_new)
        if may_pass:
            self._slirp.take(frame)
        elif packet.opens_connection:
            self.send(packets.refusal(packet))
        elif is_udp and (packet.target, packet.port) == (NAME_SERVER.packed, _DNS_PORT):
            self.send(packets.name_answer(packet, HOST_NAME.encode(), HOST))

"""Servers on the host's loopback, and the capture of what the machine has sent."""

import http.server
import random
import socket
import socketserver
import struct
import threading
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

LOOPBACK = "127.0.0.1"
OWN_MAC = bytes.fromhex("020000000001")
DOWNLOAD = random.Random(11).randbytes(10_000_000)
SINK_BUFFER = 1 << 22


class Peers(NamedTuple):
    echo: int
    """Of TCP and UDP."""
    web: int
    sink: socket.socket
    """Of UDP, which nobody answers."""

    @property
    def ports(self):
        return [self.echo, self.web, self.sink.getsockname()[1]]


class _StreamEcho(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)


class _DatagramEcho(socketserver.BaseRequestHandler):
    def handle(self):
        self.request[1].sendto(self.request[0], self.client_address)


class _Web(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = DOWNLOAD if self.path == "/large" else b"small\n"
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def handle_error(self, *_):
        pass  # The tests reset connections.


def free_port():
    with closing(socket.create_server((LOOPBACK, 0))) as taken:
        return taken.getsockname()[1]


@contextmanager
def serving():
    with ExitStack() as stack:

        def serve(kind, handler, port=0):
            server = stack.enter_context(kind((LOOPBACK, port), handler))
            threading.Thread(target=server.serve_forever, daemon=True).start()
            stack.callback(server.shutdown)
            return server.server_address[1]

        echo = serve(socketserver.UDPServer, _DatagramEcho, serve(_Server, _StreamEcho))
        sink = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        sink.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SINK_BUFFER)
        sink.bind((LOOPBACK, 0))
        yield Peers(echo, serve(_Server, _Web), sink)


def frames_sent(capture, since=0):
    """By the machine, from that size of the pcap file on."""
    data, at, frames = capture.read_bytes(), max(since, 24), []
    while at + 16 <= len(data):
        (size,) = struct.unpack_from("<I", data, at + 8)
        frames.append(data[at + 16 : (at := at + 16 + size)])
    return [frame for frame in frames if frame[6:12] == OWN_MAC]


def converse(port, word, patience=60):
    """With `sockets serve`. Gives the connection, which has been answered."""
    line = socket.create_connection((LOOPBACK, port), patience)
    line.sendall(word)
    assert line.recv(100) == word.upper()
    return line


def malformed_frames(count, seed, port):
    """Sound ARP, ICMP, UDP, DHCP and TCP for the machine, with a few bytes changed or cut off."""
    chance = random.Random(seed)
    ends = bytes([10, 0, 2, 99, 10, 0, 2, 15])

    def summed(data, at, covered=b""):
        total = int.from_bytes(covered + data + bytes(len(data) % 2)) % 0xFFFF
        return data[:at] + (0xFFFF - total).to_bytes(2) + data[at + 2 :]

    def spoil(data):
        data = bytearray(data)
        for _ in range(chance.randrange(4)):
            data[chance.randrange(len(data))] = chance.choice([0, 255, chance.randrange(256)])
        return bytes(data[: chance.choice([len(data), chance.randrange(len(data) + 1)])])

    def packet(protocol, segment, at):
        segment = spoil(segment).ljust(at + 2, b"\0")
        segment = segment[:at] + bytes(2) + segment[at + 2 :]
        covered = ends + struct.pack(">HH", protocol, len(segment)) if protocol != 1 else b""
        header = struct.pack(">BBHIBBH", 0x45, 0, 20 + len(segment), 0, 64, protocol, 0) + ends
        header = spoil(header).ljust(20, b"\0") if chance.random() < 0.3 else header
        return b"\x08\x00" + summed(header, 10) + summed(segment, at, covered)

    for _ in range(count):
        rest = chance.randbytes(chance.choice([0, 20, 300, 1400, 3000]))
        flags = chance.choice([2, 2, 16, 4, 1, chance.randrange(256)])
        stream = struct.pack(
            ">HHIIBBHHH", chance.randrange(65536), port, 1, 1, 0xA0, flags, 9, 0, 0
        )
        lease = struct.pack(">4H", 67, 68, 8 + len(rest), 0) + rest
        kinds = (
            b"\x08\x06" + spoil(bytes.fromhex("0001080006040001") + rest[:12].ljust(16) + ends[4:]),
            packet(1, b"\x08" + bytes(7) + rest, 2),
            packet(17, lease, 6),
            packet(6, stream + rest, 16),
            rest,
        )
        yield OWN_MAC + bytes.fromhex("020000000063") + chance.choice(kinds)

"""The far end of a link, by hand from docs/orders.md, for faults that need exact timing.

It shows what the host sends and when. That the hypervisor agrees is for tests/boot to show.
"""

import queue
import threading
import time
import zlib

from tests.python.log.encoder import BOOT_ID, END, framed, varint
from underwatch.log import Event
from underwatch.log.history import History
from underwatch.orders.link import Link
from underwatch.orders.pace import Pace
from underwatch.owner.client import Client, LocalGuest
from underwatch.owner.owner import Owner

DONE, PART, BUSY, AGAIN, OTHER_BOOT = range(5)
NAMES = {1: "hello", 2: "poll", 5: "pause", 6: "resume", 9: "step", 12: "read", 15: "hash"}
NAMES |= {13: "write", 18: "add_breakpoint", 20: "remove_probe"}


def reply(id, outcome, *fields):
    sized = (varint(len(f)) + f if isinstance(f, bytes) else varint(int(f)) for f in fields)
    return b"\xc1\x52" + framed(varint(id) + varint(outcome) + b"".join(sized), b"\xc1\x52")


def numbers_in(frame):
    """All fields of the orders in NAMES are numbers, but for the data of a write."""
    first, *escaped = frame.strip(END).split(b"\xc1")
    data = first + b"".join(bytes([part[0] ^ 0x20]) + part[1:] for part in escaped)
    assert zlib.crc32(data[:-4]).to_bytes(4, "little") == data[-4:]
    values, shift = [], 0
    for byte in data[:-4]:
        values += [0] * (shift == 0)
        values[-1] |= (byte & 127) << shift
        shift = shift + 7 if byte > 127 else 0
    return values


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Peer:
    """`meddle` may return bytes to send in place of the answer; the order is then not done."""

    def __init__(self, lease=1000, patience=60):
        self.frames, self.done, self.warnings = [], [], []
        self.meddle = lambda name, id, fields: None
        self.boot, self.paused, self.runs, self.hit, self.probes = BOOT_ID, False, 0, 0, set()
        self._inbox = queue.SimpleQueue()
        link = Link(self._inbox.put, Pace(115200, lease, patience))
        self.owner = Owner(link, History(), self.warnings.append)
        self.owner.start()
        self.beat()
        threading.Thread(target=self._serve, daemon=True).start()

    def guest(self):
        return LocalGuest(Client(self.owner))

    def close(self):
        self.owner.close("closed", 10)
        self._inbox.put(b"")

    def beat(self, orders=True):
        self.owner.hear([Event(type="heartbeat", boot=f"{self.boot:016x}", orders=orders)])

    def stop_at(self, probe):
        self.paused, self.hit = True, probe

    def lapse(self):
        self.probes.clear()
        self._resume()

    def _serve(self):
        while frame := self._inbox.get():
            self.frames.append(frame)
            boot, id, kind, *fields = numbers_in(frame)
            name = NAMES[kind]
            if (answer := self.meddle(name, id, fields)) is not None:
                pass
            elif name != "hello" and boot != self.boot % 2**32:
                answer = reply(id, OTHER_BOOT)
            else:
                answer = reply(id, DONE, *getattr(self, f"_{name}")(*fields))
                self.done.append(name)
            self.owner.link.feed(answer)

    def _hello(self, lease):
        self.lapse()
        return 1, self.boot, b"0.1.0", b"lab-1", 1, 115200

    def _poll(self):
        return self.paused, self.runs, self.hit > 0, 0, self.hit

    def _pause(self):
        self.paused = True
        return [self.runs]

    def _resume(self):
        self.paused, self.runs, self.hit = False, self.runs + self.paused, 0
        return []

    def _step(self, cpu):
        self.runs, self.hit = self.runs + 1, 0
        return [self.runs]

    def _add_breakpoint(self, address, physical, action):
        self.probes.add(address)
        return [address]

    def _remove_probe(self, probe):
        self.probes.remove(probe)
        return [0]

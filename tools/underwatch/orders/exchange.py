"""Gives one order, again and again until it is answered. The hypervisor does the work once."""

import itertools
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from underwatch.log.speed import seconds_for
from underwatch.log.wire import END, number, seal
from underwatch.orders.errors import LinkError
from underwatch.orders.pace import Pace, fair_share
from underwatch.orders.replies import Reply
from underwatch.orders.turns import CHECK_INTERVAL, Check

_FIRST_TIMEOUT = 0.25  # Seconds. A quiet port is looked at ten times a second.
_RUNNING_TIMEOUT = 1.0
_SHORT_IDS = range(1, 128)
_BOOT_MASK = 0xFFFF_FFFF


@dataclass
class Order:
    """One that is out, and what has come back for it."""

    boot: int
    body: bytes
    is_long: bool = False
    """Whether it may take any time, for as long as the hypervisor says that it is busy."""
    id: int = 0
    answer: Reply | None = None
    parts: list[bytes] = field(default_factory=list)
    is_running: bool = False
    is_damaged: bool = False
    damaged_tries: int = 0
    progressed: float = field(default_factory=time.monotonic)


class Exchange:
    def __init__(self, send: Callable[[bytes], object], pace: Pace) -> None:
        self._send, self._pace = send, pace
        self._changed = threading.Condition()
        self._ids = itertools.cycle(_SHORT_IDS)
        self._order: Order | None = None
        self._reply_seen = 0.0
        self._beats = 0
        self._uptime = 0.0
        self._sent = self._confirmed = (time.monotonic(), 0)
        self.lease_in_doubt = False
        """Set if the hypervisor may have gone without orders for longer than the lease."""

    @property
    def is_waiting(self) -> bool:
        return self._order is not None

    @property
    def renewal_is_due(self) -> bool:
        return self._age(self._confirmed) >= self._pace.renewal

    def run(self, order: Order, check: Check) -> None:
        """Returns with the answer, or without it once a read has had twice its share."""
        # The first id must differ from the last one of a host that was here before.
        order.id = next(self._ids) if order.boot else _SHORT_IDS.stop + secrets.randbits(30)
        frame = END + seal(number(order.boot & _BOOT_MASK) + number(order.id) + order.body)
        on_wire = seconds_for(len(frame), self._pace.baud)
        timeout = _FIRST_TIMEOUT + 2 * on_wire
        try:
            self._order = order
            while True:
                order.is_damaged = False
                self._sent = (time.monotonic(), self._beats)
                self._send(frame)
                if self._await(order, on_wire, timeout, check):
                    return
                # An emulator may be far slower than its baud rate: do not bury it in repeats.
                timeout *= 1 if order.is_damaged else 2
                order.damaged_tries += order.is_damaged
        finally:
            self._order = None

    def take(self, reply: Reply) -> None:
        with self._changed:
            order = self._order
            if order is None or order.answer:
                return
            if reply.outcome == "again":
                order.is_damaged = True
            elif reply.id == order.id:
                self._take_own(order, reply)
            self._changed.notify_all()

    def note_reply_bytes(self) -> None:
        self._reply_seen = time.monotonic()

    def note_heartbeat(self, uptime: float = 0.0) -> None:
        """The machine's own time counts those too that a pulled cable has lost."""
        with self._changed:
            last, self._uptime = self._uptime, uptime
            self._beats += max(1, round(uptime - last)) if last else 1
            self._changed.notify_all()

    def _take_own(self, order: Order, reply: Reply) -> None:
        self.lease_in_doubt |= self._age(self._confirmed) > self._pace.lease
        self._confirmed = self._sent
        order.is_running = True
        if order.is_long:
            order.progressed = time.monotonic()
        if reply.outcome == "part":
            order.parts.append(reply.fields)
        elif reply.outcome != "busy":
            order.answer = reply

    def _age(self, moment: tuple[float, int]) -> float:
        """In seconds, by our clock or by the machine's heartbeats, whichever has run faster."""
        return max(time.monotonic() - moment[0], self._beats - moment[1])

    def _await(self, order: Order, on_wire: float, timeout: float, check: Check) -> bool:
        """False when it is time to send the order again."""
        pace = self._pace
        with self._changed:
            while not order.answer and sum(map(len, order.parts)) <= 2 * fair_share(pace.baud):
                check()
                now, sent = time.monotonic(), self._sent[0]
                if now - order.progressed > pace.patience + 4 * on_wire:
                    raise LinkError(_explain_silence(order, pace.patience))
                if order.is_damaged:
                    # A machine whose clock races stops polling while we wait for the wire, and
                    # then cuts the next try too. So every other one follows with no gap.
                    due = sent + (0 if order.damaged_tries % 2 else on_wire)
                else:
                    wait = _RUNNING_TIMEOUT if order.is_running else timeout
                    due = max(sent, self._reply_seen) + wait
                if now >= due or self._age(self._sent) >= pace.renewal + 2 * on_wire:
                    return False
                self._changed.wait(min(due - now, CHECK_INTERVAL))
        return True


def _explain_silence(order: Order, seconds: float) -> str:
    if order.is_running:
        return f"the hypervisor did not finish an order in {seconds:g} s: look at its events"
    return f"the hypervisor did not answer in {seconds:g} s: check the cable, in both directions"

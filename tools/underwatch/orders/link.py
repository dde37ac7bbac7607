"""A session with whichever hypervisor is at the other end of a link."""

import threading
import time
from collections.abc import Callable, Mapping

from underwatch.errors import UnderwatchError
from underwatch.log.event import Event
from underwatch.log.wire import MalformedError
from underwatch.orders.errors import LinkError, refusal
from underwatch.orders.exchange import Exchange, Order
from underwatch.orders.pace import Pace
from underwatch.orders.replies import Splitter
from underwatch.orders.table import Fields, OrderType, decode, order_type
from underwatch.orders.turns import CHECK_INTERVAL, Check, never

# These change nothing, so they may be dropped half way.
_LONG_ORDERS = ("read", "search", "hash", "fetch", "read_kept", "hash_kept")
# These may take as long, but must be seen through.
_SLOW_ORDERS = ("rollback", "commit")
_RESTARTED = "the machine restarted or powered off: try again once it is up"


class Link:
    """One thread feeds it. Those that give orders must take turns.

    It sends nothing until the hypervisor has said that it listens: firmware may read that port.
    """

    def __init__(self, send: Callable[[bytes], object], pace: Pace, check: Check = never) -> None:
        self.exchange = Exchange(send, pace)
        self.boot: str | None = None
        """The boot that is running, as far as its events say."""
        self.takes_orders = False
        self.session = 0
        """Grows whenever the hypervisor has let go of all pauses and probes."""
        self._pace, self._check = pace, check
        self._splitter = Splitter(self.exchange.take)
        self._is_up = threading.Event()
        self._greeting: tuple[int, Fields] | None = None
        self._feeder: threading.Thread | None = None
        self._closed = ""

    def feed(self, data: bytes) -> bytes:
        """Takes the replies, and returns the rest for the recorder."""
        self._feeder = threading.current_thread()
        rest = self._splitter.feed(data)
        if data and self._splitter.in_reply:
            self.exchange.note_reply_bytes()
        return rest

    def flush(self) -> bytes:
        return self._splitter.flush()

    def hear(self, event: Event) -> None:
        if event.type in ("boot", "heartbeat"):
            self.takes_orders = event.get("orders", False)
            self._set_boot(event.boot)
            self.exchange.note_heartbeat(event.get("time", 0.0))
        elif event.type in ("shutdown", "panic"):
            self._set_boot(None)
        elif event.type == "resume" and event.get("cause") == "lease":
            self.exchange.lease_in_doubt = True

    def close(self, reason: str) -> None:
        """From now on every order fails with these words."""
        self._closed = self._closed or reason

    def check(self) -> None:
        if self._closed:
            raise LinkError(self._closed)
        if threading.current_thread() is self._feeder:
            raise UnderwatchError("on_event cannot wait for an answer: order from another thread")
        self._check()

    def greet(self, check: Check = never) -> Fields:
        """The answer to `hello`, which is sent once for each session."""
        self._await_hypervisor(check)
        if not self._greeting or self._greeting[0] != self.session:
            session, lease = self.session, round(self._pace.lease * 1000)
            self._greeting = session, self._give(order_type("hello"), 0, {"lease": lease}, check)
            self.exchange.lease_in_doubt = False
        return self._greeting[1]

    def end_session(self) -> None:
        """The `hello` before the next order makes it true."""
        self.session += 1

    def order(self, name: str, fields: Mapping[str, object], check: Check = never) -> Fields:
        """For `read`, `parts` lists those that arrived. `check` can end only a harmless order."""
        boot = self.greet(check)["boot_id"]
        return self._give(order_type(name), boot, fields, check if name in _LONG_ORDERS else never)

    def _set_boot(self, boot: str | None) -> None:
        if boot != self.boot:
            self.boot = boot
            self.end_session()
            (self._is_up.set if boot else self._is_up.clear)()

    def _await_hypervisor(self, check: Check) -> None:
        deadline = time.monotonic() + self._pace.patience
        self.check()
        while not self._is_up.wait(CHECK_INTERVAL):
            self.check()
            check()
            if time.monotonic() > deadline:
                raise LinkError("no hypervisor is heard: boot the machine, or check the cable")
        if not self.takes_orders:
            raise LinkError("this link only reports: set `orders = yes` in underwatch.conf")

    def _give(
        self, kind: OrderType, boot: int, fields: Mapping[str, object], check: Check
    ) -> Fields:
        is_long = kind.name in _LONG_ORDERS + _SLOW_ORDERS
        order, session = Order(boot, kind.encode(fields), is_long), self.session

        def check_all() -> None:
            self.check()
            check()
            if self.session != session:
                raise LinkError(_RESTARTED)

        self._splitter.expects_replies = True
        self.exchange.run(order, check_all)
        if order.answer is None:
            self._give(order_type("poll"), boot, {}, never)  # Any new order ends the read.
        elif order.answer.outcome == "other_boot":
            self.end_session()
            raise LinkError(_RESTARTED)
        elif order.answer.outcome != "done":
            raise refusal(kind.name, order.answer.outcome, kind.service)
        try:
            if kind.parts or order.answer is None:
                return {"parts": [decode(kind.parts, part) for part in order.parts]}
            return decode(kind.gives, order.answer.fields)
        except MalformedError:
            raise LinkError(
                f"the answer to `{kind.name}` is malformed: use the hypervisor of this release"
            ) from None

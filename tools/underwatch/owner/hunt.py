"""The analyst of a live link, which has the hypervisor inflate when that is called for."""

import importlib
import threading
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from underwatch.errors import UnderwatchError
from underwatch.hidden.analyst import Analyst
from underwatch.log.event import Event
from underwatch.orders.errors import OrderError
from underwatch.owner.client import Client, LocalGuest

if TYPE_CHECKING:
    from underwatch.owner.owner import Owner

_ORDER_MILLISECONDS = 60_000
_HEARTBEATS_BETWEEN_ORDERS = 20
_CANNOT = "a hidden process runs too little to be identified, and CPU inflation"
_REASONS = {"refused": "is forbidden", "unsupported": "needs execute-only pages"}


class Hunt(Analyst):
    def __init__(self, owner: "Owner", warn: Callable[[str], object]) -> None:
        super().__init__()
        self.may_inflate = True
        self._owner, self._warn = owner, warn
        self._due = threading.Event()
        self._heartbeats = 0  # Since the last order.
        self._ordered: int | None = None
        self._given_up: int | None = None
        self._worker: threading.Thread | None = None
        self._is_closed = False

    def hear(self, event: Event) -> list[Event]:
        findings = super().hear(event)
        if not self.is_awake:
            return findings
        if not self._worker:
            self._worker = threading.Thread(target=self._work, name="underwatch hunt", daemon=True)
            self._worker.start()
        if event.type == "inflation" and not event.active and event.cause != "order":
            self._ordered = None
        self._heartbeats += event.type == "heartbeat"
        if event.type in ("heartbeat", "census") and self._owes_an_order():
            self._due.set()
        return findings

    def close(self) -> None:
        self._is_closed = True
        self._due.set()

    def withdraw(self) -> None:
        """Ends any inflation at once. The caller must have the turn."""
        if self._ordered is not None:
            self._owner.link.order("inflate", {"round": 0, "milliseconds": 0})

    def _wanted(self) -> int | None:
        wanted = self.inflation_round
        return None if wanted == self._given_up else wanted

    def _owes_an_order(self) -> bool:
        if self._wanted() != self._ordered:
            return True
        is_old = self._heartbeats >= _HEARTBEATS_BETWEEN_ORDERS
        return self._ordered is not None and (is_old or self._owner.link.exchange.renewal_is_due)

    def _work(self) -> None:
        # That takes a second, for which the thread that reads the link should not stop.
        importlib.import_module("underwatch.hidden.regression")
        while self._due.wait() and not self._is_closed:
            self._due.clear()
            if self._owes_an_order():
                self._order(self._wanted())

    def _order(self, wanted: int | None) -> None:
        if not (self.may_inflate and self._owner.link.takes_orders):
            self._give_up(wanted, "needs `orders = yes`" if self.may_inflate else "is forbidden")
            return
        length = 0 if wanted is None else _ORDER_MILLISECONDS
        try:
            with closing(Client(self._owner)) as client:
                LocalGuest(client).order("inflate", round=wanted or 0, milliseconds=length)
        except OrderError as error:
            self._give_up(wanted, _REASONS.get(error.outcome, f"failed: {error}"))
        except UnderwatchError:
            self._ordered = None  # The lease ends it, and the next heartbeat prompts another try.
        else:
            self._ordered, self._heartbeats = wanted, 0

    def _give_up(self, wanted: int | None, reason: str) -> None:
        self._given_up, self._ordered = wanted, None
        if wanted is not None:
            self._warn(f"{_CANNOT} {reason}: `underwatch enable names` can name it")

"""The one owner of a link, through which all its clients give orders."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from underwatch.errors import UnderwatchError
from underwatch.linux.lineage import Lineage
from underwatch.log.event import Event
from underwatch.log.history import History
from underwatch.orders.claims import Claims
from underwatch.orders.errors import LinkError
from underwatch.orders.link import Link
from underwatch.orders.turns import CHECK_INTERVAL, Turns, never
from underwatch.owner.enforcer import Enforcer
from underwatch.owner.hunt import Hunt
from underwatch.owner.services import Services

_RETRY_PAUSE = 1.0  # seconds
_TRIES_BEFORE_WARNING = 30


class Owner:
    """Its threads renew the lease, and prepare the services of each boot."""

    def __init__(self, link: Link, history: History, warn: Callable[[str], object]) -> None:
        self.link, self.history = link, history
        self.turns = Turns()
        self.claims = Claims(link)
        self.services = Services(self)
        self.enforcer = Enforcer(self, warn)
        self.kernel_hint: str | None = None
        self.lineage = Lineage()
        self.hunt = Hunt(self, warn)
        self.prepares_at_boot = True
        """If not, whoever knows a better moment sets `services.due`."""
        self.prepared = threading.Event()
        """Set after the first try to prepare a boot."""
        self._warn = warn
        self._heard = threading.Event()
        self._closed = ""

    def start(self) -> None:
        for job in (self._keep_claims, self._keep_services):
            threading.Thread(target=job, name="underwatch orders", daemon=True).start()

    def hear(self, events: list[Event]) -> None:
        """Call it before the events reach the history, whose readers may give orders."""
        boot = self.link.boot
        for event in events:
            self.link.hear(event)
            self.lineage.note(event)
            if event.type == "boot":
                self.services.note_boot(event.get("services", []))
            elif event.type == "checkpoint":
                self.services.note_checkpoint(event.depth)
            elif event.type == "rollback":
                self.services.note_rollback(event.depth)
            elif event.type == "heartbeat":
                self._heard.set()  # An emulator's seconds may be much shorter than ours.
                if self.prepares_at_boot and self.enforcer.is_due:
                    self.services.due.set()
        if self.prepares_at_boot and self.link.boot not in (boot, None):
            self.services.due.set()

    def check_open(self) -> None:
        if self._closed:
            raise LinkError(self._closed)

    def close(self, reason: str, patience: float) -> None:
        """Lets the guest go. From then on every order fails with these words."""
        if self._closed:
            return
        self._closed = reason
        self.services.due.set()
        self.prepared.set()
        self.hunt.close()
        give_up = threading.Timer(patience, self.link.close, [reason])
        give_up.daemon = True
        give_up.start()
        try:
            with suppress(UnderwatchError), self.turns.take(self.link.check):
                self.claims.drop_all()
                self.claims.tidy()
                self.claims.tidy()
                self.hunt.withdraw()
        finally:
            give_up.cancel()
            self.link.close(reason)
            self.enforcer.close()

    def _keep_claims(self) -> None:
        while not self._closed:
            self._heard.wait(CHECK_INTERVAL)
            self._heard.clear()
            if self.claims.need_care:
                with self.turns.take(never), suppress(UnderwatchError):
                    self.claims.tidy()

    def _keep_services(self) -> None:
        due, said, waited = self.services.due, "", 0
        while due.wait() and not self._closed:
            due.clear()
            try:
                missing = self.services.prepare(self.check_open)
                again = missing is not None
                waited = waited + 1 if again and self.enforcer.is_due else 0
                if waited == _TRIES_BEFORE_WARNING:
                    self._warn(f"the policy is not yet in force: {missing}")
                said = ""
            except (UnderwatchError, OSError) as error:
                is_up = self.link.takes_orders and self.link.boot is not None
                # After a refusal there may be other work left, such as arming.
                again = is_up and (isinstance(error, LinkError) or str(error) != said)
                if str(error) != said and not self._closed:
                    self._warn(f"the services are not as asked: {error}")
                said = str(error)
            self.prepared.set()
            if again:
                time.sleep(_RETRY_PAUSE)
                due.set()

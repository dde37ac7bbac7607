"""One user of a link, as the link's owner sees it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from underwatch.errors import MachineTimeoutError, UnderwatchError
from underwatch.guest import Guest
from underwatch.log.event import Event
from underwatch.orders.claims import Claim
from underwatch.orders.errors import LinkError, OrderError
from underwatch.orders.table import Fields
from underwatch.orders.turns import CHECK_INTERVAL, Check, never

if TYPE_CHECKING:
    from underwatch.owner.owner import Owner

_STEP_PATIENCE = 10  # seconds
_EVENT_PATIENCE = 30


class Client:
    """Each request takes a check, by which its caller can call it off."""

    def __init__(self, owner: "Owner", *, arms_names: bool = True) -> None:
        self._owner, self._link, self._claims = owner, owner.link, owner.claims
        self._arms_names = arms_names
        self._claim = Claim()
        self._is_closed = False
        self.requests: dict[str, Callable[..., Any]] = {
            "info": self._info,
            "order": self._order,
            "hold": self._hold,
            "release": self._release,
            "pause": self._pause,
            "resume": self._resume,
            "switch": self._switch,
            "event_count": lambda check: owner.history.count,
            "events": self._events,
            "await_event": self._await_event,
            "findings": lambda check: owner.hunt.findings,
            "earlier_cpu_times": lambda check: list(owner.lineage.earlier_cpu_times().items()),
        }

    def call(self, request: str, **arguments: Any) -> Any:
        return self.requests[request](never, **arguments)

    def close(self) -> None:
        """Ends its pauses and probes. If the link is down, the owner goes on trying."""
        self._is_closed = True
        with self._owner.turns.take(never), suppress(UnderwatchError):
            self._claims.drop(self._claim)
            self._claims.tidy()

    @contextmanager
    def _turn(self, check: Check) -> Iterator[None]:
        def check_all() -> None:
            if self._is_closed:
                raise LinkError("this client is closed: connect again")
            self._link.check()
            check()

        check_all()
        with self._owner.turns.take(check_all):
            check_all()
            self._owner.check_open()
            yield

    @contextmanager
    def _verified_turn(self, check: Check) -> Iterator[None]:
        with self._turn(check):
            self._link.greet(check)
            self._claims.verify(self._claim)
            yield
            self._claims.verify(self._claim)

    def _info(self, check: Check) -> Fields:
        with self._turn(check):
            greeting = self._link.greet(check)
        return {
            "boot": f"{greeting['boot_id']:016x}",
            "kernel_hint": self._owner.kernel_hint,
            **{name: greeting[name] for name in ("cpus", "baud", "machine", "version")},
        }

    def _order(self, check: Check, name: str, fields: Fields) -> Fields:
        """Orders that would change things for other clients are made to respect them."""
        claims, claim = self._claims, self._claim
        if name == "step":
            return self._when_alone(check, lambda: claims.step(fields, check))
        if name in ("checkpoint", "rollback", "commit"):
            return self._travel(check, name, fields)
        if name == "service" and fields.keys() == {"name", "on"}:
            self._switch(check, [fields["name"]], fields["on"])
            return {}
        if name == "resume":
            self._resume(check)
            return {}
        with self._verified_turn(check):
            match name:
                case "hello":
                    return self._link.greet(check)
                case "poll":
                    return claims.poll()
                case "pause":
                    return claims.pause(claim)
                case "add_breakpoint" | "add_watchpoint":
                    return claims.add_probe(claim, name, fields)
                case "add_hook" if not fields.get("lasting") or fields.get("patience"):
                    return claims.add_probe(claim, name, fields)
                case "arm_integrity":
                    answer = self._link.order(name, fields)
                    self._owner.services.note_integrity()
                    return answer
                case "remove_probe":
                    return claims.remove_probe(claim, fields)
                case _:
                    return self._link.order(name, fields, check)

    def _travel(self, check: Check, name: str, fields: Fields) -> Fields:
        """Returns once the event has come too, so that all who follow the log know."""
        history, position = self._owner.history, self._owner.history.count
        image = self._claim.image
        answer = self._when_alone(check, lambda: self._claims.travel(self._claim, name, fields))
        if answer["number"] in (image, self._claim.image):  # An image has no events.
            return answer
        wanted = {
            "type": "commit" if fields.get("end") else name,
            "number": answer["number"],
        }.items()
        deadline = time.monotonic() + _EVENT_PATIENCE
        with suppress(UnderwatchError):
            while (left := deadline - time.monotonic()) > 0:
                events, position = history.wait(position, left, check)
                if not events or any(wanted <= event.items() for event in events):
                    break
        return answer

    def _when_alone(self, check: Check, give: Callable[[], Fields]) -> Fields:
        deadline = time.monotonic() + _STEP_PATIENCE
        while time.monotonic() < deadline:
            with self._verified_turn(check):
                if not any(other.blocks for other in self._claims.others(self._claim)):
                    return give()
            time.sleep(CHECK_INTERVAL)
        raise OrderError("another client needs the guest to stand still: let it finish", "in_use")

    def _hold(self, check: Check) -> None:
        with self._turn(check):
            self._claims.verify(self._claim)
            self._claims.pause(self._claim, block=True)

    def _release(self, check: Check) -> None:
        with self._turn(check):
            self._claims.leave_block(self._claim)

    def _pause(self, check: Check, keep: bool) -> None:
        with self._verified_turn(check):
            self._claims.pause(self._claims.kept if keep else self._claim)

    def _resume(self, check: Check) -> bool:
        with self._turn(check):
            return self._claims.resume(self._claim)

    def _switch(self, check: Check, services: list[str], on: bool) -> None:
        with self._verified_turn(check):
            claims = [self._claim, *self._claims.others(self._claim)]
            if "probes" in services and not on and any(claim.probes for claim in claims):
                raise OrderError("a client has probes in the guest: end that one first", "in_use")
            self._owner.services.switch(services, on)
        if on and self._owner.services.arms_any(services) and self._arms_names:
            self._owner.services.await_names(check)

    def _events(
        self, check: Check, position: int, timeout: float | None
    ) -> tuple[list[Event], int]:
        return self._owner.history.wait(position, timeout, check)

    def _await_event(self, check: Check, type: str, position: int, timeout: float) -> int:
        deadline = time.monotonic() + timeout
        with suppress(MachineTimeoutError):
            while (left := deadline - time.monotonic()) > 0:
                events, position = self._owner.history.wait(position, left, check)
                if not events or any(event.type == type for event in events):
                    break
        return position


class LocalGuest(Guest):
    """A guest in the process that owns its link."""

    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client = client

    def _call(self, request: str, /, **arguments: Any) -> Any:
        return self._client.call(request, **arguments)

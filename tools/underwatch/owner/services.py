"""Turns services on and off, and gives each boot what they and the policy need."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from underwatch.errors import UnderwatchError
from underwatch.orders.errors import LinkError
from underwatch.orders.services import DEFAULT_MAX_ARGUMENTS, HOOKED, NEEDS, check_known
from underwatch.orders.turns import CHECK_INTERVAL, Check, Turns, never
from underwatch.owner.client import Client, LocalGuest

if TYPE_CHECKING:
    from underwatch.owner.owner import Owner

KERNEL_PATIENCE = 20  # seconds


@dataclass
class _Boot:
    """What has been done for one boot."""

    id: str | None
    is_set_up: bool = False
    names_is_on: bool = False
    is_armed: bool = False
    failure: UnderwatchError | None = None
    hidden_is_on: bool = False
    compares_views: bool = False
    has_reporter: bool = False
    wants_hooks: set[str] = field(default_factory=set)
    has_hooks: set[str] = field(default_factory=set)
    had_reporter: dict[int, bool] = field(default_factory=dict)  # By a checkpoint's depth.

    def note(self, services: list[str]) -> None:
        self.names_is_on, self.hidden_is_on = "names" in services, "hidden" in services
        self.wants_hooks = set(HOOKED) & set(services)


class _PausedError(UnderwatchError):
    pass


@dataclass
class Services:
    owner: "Owner"
    wanted: Mapping[str, bool] | None = None
    """To be switched at each boot. If this is None, a boot without `names` gets no orders."""
    max_arguments: int = DEFAULT_MAX_ARGUMENTS
    progress: Callable[[str], None] | None = None
    start_reporter: Callable[[Check], object] | None = None
    """Starts `uw report`, in a guest that takes commands."""
    due: threading.Event = field(default_factory=threading.Event)
    """Tells the owner's thread to call `prepare`."""
    _state: _Boot = field(default_factory=lambda: _Boot(None))
    _preparing: Turns = field(default_factory=Turns)

    @property
    def _boot(self) -> _Boot:
        if self._state.id != self.owner.link.boot:
            self._state = _Boot(self.owner.link.boot)
        return self._state

    def note_boot(self, services: list[str]) -> None:
        self._boot.note(services)

    def note_checkpoint(self, depth: int) -> None:
        self._boot.had_reporter[depth] = self._boot.has_reporter

    def note_rollback(self, depth: int) -> None:
        boot = self._boot
        if boot.has_reporter and not boot.had_reporter.get(depth, True):
            boot.has_reporter = False
            self.due.set()

    def switch(self, names: list[str], on: bool) -> None:
        """The caller must have the turn."""
        link = self.owner.link
        status, boot = link.order("status", {}), self._boot
        check_known(names, status["on"] + status["off"])
        # Those that need others go off first.
        for name in sorted(set(names) & set(status["off" if on else "on"]), key=_needs_none):
            link.order("service", {"name": name, "on": on})
            if name in HOOKED and not on:
                from underwatch.probes.probes import group_of

                link.order(
                    "lift_hooks", {"group": group_of(name), "first": 0, "last": (1 << 64) - 1}
                )
            boot.has_hooks.discard(name)
            boot.is_armed &= name != "names"
            boot.compares_views &= name not in ("names", "hidden")
        if "names" in names:
            boot.names_is_on, boot.failure = on, None
        if "hidden" in names:
            boot.hidden_is_on = on
        hooked = set(HOOKED) & set(names)
        boot.wants_hooks = boot.wants_hooks | hooked if on else boot.wants_hooks - hooked

    def prepare(self, check: Check = never) -> UnderwatchError | None:
        """Does what this boot still lacks. Returns the error if the guest is not ready yet."""
        boot = self._boot
        looks = self.wanted is not None and self.owner.link.takes_orders
        enforcer = self.owner.enforcer
        is_needed = boot.names_is_on or boot.hidden_is_on or boot.wants_hooks or enforcer.is_due
        if not (looks or self.wanted or is_needed):
            return None
        with self._preparing.take(check), closing(Client(self.owner, arms_names=False)) as client:
            guest = LocalGuest(client)
            if self.wanted is not None and not boot.is_set_up:
                self._set_up(guest, boot, self.wanted)
            missing = self._arm(guest, boot) if boot.names_is_on and not boot.is_armed else None
            missing = missing or (self._equip(guest, boot, check) if boot.hidden_is_on else None)
            if not missing and enforcer.is_due:
                missing = enforcer.arm()
            for name in sorted(boot.wants_hooks - boot.has_hooks):
                missing = missing or self._hook(guest, boot, name)
            return missing

    @staticmethod
    def arms_any(names: list[str]) -> bool:
        return not {"names", "hidden", *HOOKED}.isdisjoint(names)

    def note_integrity(self) -> None:
        """Someone has armed it, and so chosen what it does."""
        self._boot.has_hooks.add("integrity")

    def await_names(self, check: Check, patience: float = KERNEL_PATIENCE) -> None:
        """Returns once the policy and each service that the host arms work, or are off."""
        deadline = time.monotonic() + patience
        while missing := self.prepare(check):
            if isinstance(missing, _PausedError):
                self.due.set()  # The caller may be the one who holds the pause.
                break
            if time.monotonic() > deadline:
                self.due.set()
                waits = (
                    " (names stays on, and waits for a kernel)"
                    if self._boot.names_is_on and not self._boot.is_armed
                    else ""
                )
                raise type(missing)(f"{missing}{waits}")
            for _ in range(round(1 / CHECK_INTERVAL)):
                check()
                time.sleep(CHECK_INTERVAL)
        if failure := self._boot.failure:
            raise failure

    def _set_up(self, guest: LocalGuest, boot: _Boot, wanted: Mapping[str, bool]) -> None:
        boot.note(guest.order("status")["on"])
        boot.is_set_up = True
        try:
            guest.disable(*(name for name, on in wanted.items() if not on))
            guest.enable(*(name for name, on in wanted.items() if on))
        except LinkError:
            boot.is_set_up = False
            raise

    def _arm(self, guest: LocalGuest, boot: _Boot) -> UnderwatchError | None:
        from underwatch.linux.errors import KernelNotFoundError
        from underwatch.linux.names import arm_names

        try:
            arm_names(guest, self.max_arguments, self.progress)
        except KernelNotFoundError as error:
            return error
        except LinkError:
            raise
        except UnderwatchError as error:
            if boot.names_is_on:
                with suppress(UnderwatchError):
                    guest.disable("names")  # It must not seem to be on, and report nothing.
                boot.failure = error
                raise
        boot.is_armed = boot.names_is_on
        return None

    def _hook(self, guest: LocalGuest, boot: _Boot, name: str) -> UnderwatchError | None:
        from underwatch.linux.errors import KernelNotFoundError
        from underwatch.policy.compartments import arm_compartments
        from underwatch.policy.integrity import arm_integrity

        try:
            arm_integrity(guest, {}) if name == "integrity" else arm_compartments(guest)
        except KernelNotFoundError as error:
            return error
        except LinkError:
            raise
        except UnderwatchError:
            with suppress(UnderwatchError):
                guest.disable(name)  # It must not seem to be on, and report nothing.
            raise
        boot.has_hooks.add(name)
        return None

    def _equip(self, guest: LocalGuest, boot: _Boot, check: Check) -> UnderwatchError | None:
        """Gives `hidden` its other views."""
        if boot.is_armed and boot.names_is_on and not boot.compares_views:
            from underwatch.linux.views import arm_views

            arm_views(guest)
            boot.compares_views = True
        if self.start_reporter and not boot.has_reporter:
            if guest.order("poll")["paused"]:
                return _PausedError("the guest is paused")
            boot.has_reporter = True
            self.start_reporter(check)
        return None


def _needs_none(name: str) -> bool:
    return name not in NEEDS

"""Who keeps the guest paused, and whose probes or image are in it."""

from contextlib import suppress
from dataclasses import dataclass, field

from underwatch.errors import UnderwatchError
from underwatch.orders.errors import LapsedError, OrderError
from underwatch.orders.link import Link
from underwatch.orders.table import Fields
from underwatch.orders.turns import Check

# Of the pauses that the hypervisor makes itself, and that `resume` does not end.
OWN_CAUSES = ("checkpoint", "full", "reset", "question")
_LAPSED = (
    "the guest ran on and lost its probes, because the link was down for longer than the lease "
    "or the machine restarted: start again"
)


@dataclass(eq=False)
class Claim:
    """One client's."""

    blocks: int = 0
    """The `paused()` blocks that it is in."""
    paused: bool = False
    """By `pause()`, or by a hit of one of its probes."""
    probes: set[int] = field(default_factory=set)
    image: int | None = None
    """The number of its checkpoint that is `image_only`."""
    lapsed: bool = False
    lapsed_blocks: int = 0

    @property
    def holds(self) -> bool:
        return self.paused or self.blocks > 0


class Claims:
    """Its methods give orders, so the caller must have the turn."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self.kept = Claim()
        """Holds the pause that outlives its client."""
        self._claims = {self.kept}
        self._session = link.session
        self._runs: int | None = None  # The hypervisor's count, while we hold the guest.
        self._credited: int | None = None  # The same, at the last hit that became a pause.
        self._orphans: set[int] = set()
        self._orphan_image: int | None = None
        self._looks_owed = 0

    @property
    def need_care(self) -> bool:
        """Whether to call `tidy`. Unlike the rest, this needs no turn."""
        in_use = any(claim.holds or claim.probes or claim.image for claim in self._claims.copy())
        exchange = self._link.exchange
        due = exchange.renewal_is_due or exchange.lease_in_doubt
        return self._looks_owed > 0 or (in_use and due)

    def others(self, claim: Claim) -> list[Claim]:
        return list(self._claims - {claim})

    def verify(self, claim: Claim) -> None:
        """Raises if the client has lost what it relies on: once, or until its blocks end."""
        self._notice_lapse()
        if claim.lapsed or claim.lapsed_blocks:
            claim.lapsed = False
            raise LapsedError(_LAPSED)

    def pause(self, claim: Claim, *, block: bool = False) -> Fields:
        self._owe_a_look()  # In case we never learn that it has paused.
        answer = self._link.order("pause", {})
        if self._runs not in (None, answer["runs"]):
            self._lapse()
            self.verify(claim)
            answer = self._link.order("pause", {})
        self._register(claim)
        self._runs = answer["runs"]
        claim.blocks += block
        claim.paused |= not block
        return answer

    def leave_block(self, claim: Claim) -> None:
        try:
            if claim.blocks:
                self.poll()
                self.verify(claim)
            elif claim.lapsed_blocks:
                self.verify(claim)
        finally:
            if claim.lapsed_blocks:
                claim.lapsed_blocks -= 1
            elif claim.blocks:
                claim.blocks -= 1
            self._owe_a_look()
        self._resume_if_free()

    def resume(self, claim: Claim) -> bool:
        """Whether the guest runs now."""
        try:
            self.poll()
            self.verify(claim)
        finally:
            claim.paused = self.kept.paused = False
            self._owe_a_look()
        return self._resume_if_free()

    def poll(self) -> Fields:
        state = self._link.order("poll", {})
        if self._runs is not None and (not state["paused"] or state["runs"] != self._runs):
            self._lapse()
        elif state["paused"] and state["cause"] not in OWN_CAUSES:
            self._runs = state["runs"]
            if state["cause"] in ("breakpoint", "watchpoint") and self._credited != self._runs:
                self._credited = self._runs
                for claim in self._claims:
                    claim.paused |= state["probe"] in claim.probes
        return state

    def step(self, fields: Fields, check: Check) -> Fields:
        self.poll()
        answer = self._link.order("step", fields, check)
        self._runs = answer["runs"]
        return answer

    def travel(self, claim: Claim, order: str, fields: Fields) -> Fields:
        """For an order that may let the guest run, or change it, without ending any pause."""
        self.poll()
        self._runs = None
        self._owe_a_look()
        try:
            if order == "commit" and fields.get("number") == claim.image:
                claim.image = None
            answer = self._link.order(order, fields)
            if fields.get("image_only"):
                self._register(claim)
                claim.image = answer["number"]
            return answer
        finally:
            with suppress(UnderwatchError):  # A commit may have let a withheld reset happen.
                self.poll()

    def add_probe(self, claim: Claim, order: str, fields: Fields) -> Fields:
        session = self._link.session
        try:
            answer = self._link.order(order, fields)
        except OrderError:
            raise
        except BaseException:
            self._end_session()  # Nothing else would remove a probe whose number we never learnt.
            raise
        self._notice_lapse()  # A silence before the probe was there does not count against it.
        if self._link.session != session:
            raise LapsedError(_LAPSED)
        self._register(claim)
        claim.probes.add(answer["probe"])
        return answer

    def remove_probe(self, claim: Claim, fields: Fields) -> Fields:
        if fields.get("probe") not in claim.probes:
            raise OrderError("this client has no such probe: give one that it added", "bad_value")
        answer = self._link.order("remove_probe", fields)
        self._owe_a_look()
        try:
            self.poll()  # A last hit is still this client's.
        finally:
            claim.probes.discard(fields["probe"])
        return answer

    def drop(self, *claims: Claim) -> None:
        """For clients that have gone. Gives no order: `tidy` does."""
        for claim in claims:
            if claim.holds or claim.probes or claim.image:
                self._owe_a_look(2)  # On other CPUs, a hit may still be stopping the guest.
            self._orphans |= claim.probes
            self._orphan_image, claim.image = claim.image or self._orphan_image, None
            claim.blocks, claim.paused, claim.probes = 0, False, set()
            self._claims.discard(claim)

    def drop_all(self) -> None:
        self.drop(*self._claims)

    def tidy(self) -> None:
        """Renews the lease, and undoes what nobody claims."""
        self._notice_lapse()
        if not self.need_care:
            return
        for probe in sorted(self._orphans):
            try:
                self._link.order("remove_probe", {"probe": probe})
            except OrderError:
                self._lapse()
            self._orphans.discard(probe)
        if self._orphan_image:
            with suppress(OrderError):  # The hypervisor may have given it up.
                self.travel(self.kept, "commit", {"number": self._orphan_image})
            self._orphan_image = None
        self.poll()
        self._resume_if_free()

    def _register(self, claim: Claim) -> None:
        self._forget_old_session()
        self._claims.add(claim)

    def _owe_a_look(self, count: int = 1) -> None:
        self._looks_owed = max(self._looks_owed, count)

    def _resume_if_free(self) -> bool:
        """Must follow a poll: it would run past a hit that nobody has seen."""
        free = not any(claim.holds for claim in self._claims)
        if free and self._runs is not None:
            self._runs = None
            self._link.order("resume", {})
        self._looks_owed = max(0, self._looks_owed - 1)
        return free

    def _notice_lapse(self) -> None:
        self._forget_old_session()
        exchange = self._link.exchange
        if exchange.lease_in_doubt:
            if any(claim.probes for claim in self._claims):
                self._lapse()  # Nothing tells whether they are still there.
            elif self._runs is not None:
                self.poll()
            exchange.lease_in_doubt = False

    def _lapse(self) -> None:
        self._end_session()
        self._link.greet()

    def _end_session(self) -> None:
        self._link.end_session()
        self._forget_old_session()
        self._owe_a_look()

    def _forget_old_session(self) -> None:
        if self._session == self._link.session:
            return
        self._session = self._link.session
        self._runs = self._credited = None
        self._orphans.clear()
        self._orphan_image = None
        self._looks_owed = self._looks_owed if self._link.boot else 0
        for claim in self._claims:
            claim.lapsed |= claim is not self.kept and (claim.holds or bool(claim.probes))
            claim.lapsed_blocks += claim.blocks
            claim.image = None
            claim.blocks, claim.paused, claim.probes = 0, False, set()

"""Takes, undoes and ends checkpoints."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from underwatch.checkpoints.diff import Diff, find_changes, try_to_sync
from underwatch.checkpoints.views import kept_disk, kept_ram
from underwatch.errors import UnderwatchError
from underwatch.memory import Memory
from underwatch.orders.errors import OrderError, refusal
from underwatch.orders.table import enumeration

if TYPE_CHECKING:
    from underwatch.guest import Guest

Warn = Callable[[str], object]

UNSAFE_COMMIT = (
    "there is no scratch partition, so a power cut during this commit would leave the disks half"
    " written: set `scratch`, or pass --scratch, to rule that out"
)
_NUMBERS_A_CHECKPOINT = 5
# PCI Code and ID Assignment Specification, section 1.
_DEVICE_CLASSES = {
    0x01: "storage controller",
    0x03: "display controller",
    0x04: "multimedia device",
    0x07: "communication controller",
    0x08: "system peripheral",
    0x0C: "USB or other serial bus controller",
    0x0D: "wireless controller",
}


class Outcome(NamedTuple):
    """Of a rollback or a commit, with the fields of its event."""

    number: int
    depth: int
    pages: int
    sectors: int
    ticks: int


class State(NamedTuple):
    """Sizes are in bytes."""

    open: list[dict[str, Any]]
    """Oldest first: `number`, `age`, `pages`, `sectors` and `network`."""
    impasse: str | None
    """Why the guest waits for a rollback or a commit: "full", "reset" or "half_committed"."""
    scratch_size: int
    spilled: int


class Checkpoint:
    """One that was taken. As a context manager it undoes the block, unless that commits it."""

    def __init__(self, guest: "Guest", number: int, ticks: int = 0) -> None:
        self._guest = guest
        self.number, self.ticks = number, ticks

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with suppress(*([UnderwatchError] if error else [])):
            for each in reversed(state(self._guest).open):
                if each["number"] >= self.number:  # Those that the block left open go too.
                    rollback(self._guest, each["number"], end=True)

    def rollback(self, *, end: bool = False) -> Outcome:
        return rollback(self._guest, self.number, end)

    def commit(self, *, warn: Warn | None = None) -> Outcome:
        return commit(self._guest, self.number, warn)

    def diff(self, *, files: bool = True, sync: bool = True) -> Diff:
        if newest(self._guest).number != self.number:
            raise refusal("diff", "no_checkpoint")
        return find_changes(self._guest, self.number, files, sync)

    @property
    def physical(self) -> Memory:
        """RAM as it was. It can be read and hashed."""
        return kept_ram(self._guest, self.number)

    def disk(self, device: int) -> Memory:
        """A disk as it was, by the addresses of its bytes, in whole sectors."""
        return kept_disk(self._guest, self.number, device)

    def registers(self, cpu: int = 0) -> dict[str, int]:
        values = self._guest.order("kept_registers", number=self.number, of_cpu=cpu)["values"]
        if not values:
            raise refusal("registers", "not_started")
        return dict(zip(enumeration("register"), values, strict=False))


def take(guest: "Guest", network: bool, switch_off: bool, sync: bool) -> Checkpoint:
    guest.enable("checkpoints")
    if sync and not try_to_sync(guest):
        raise UnderwatchError("the guest cannot run `sync` now: leave --sync out")
    try:
        answer = guest.order("checkpoint", network=network, switch_off=switch_off, image_only=False)
    except OrderError as error:
        if error.outcome != "bus_master":
            raise
        raise OrderError(
            explain_masters(guest.order("checkpoints")["masters"]), error.outcome
        ) from None
    return Checkpoint(guest, answer["number"], answer["ticks"])


def explain_masters(numbers: list[int]) -> str:
    names = [
        f"{address >> 16:02x}:{address >> 11 & 0x1F:02x}.{address >> 8 & 7}"
        f" ({_DEVICE_CLASSES.get(address & 0xFF, 'device')}"
        f" {identity & 0xFFFF:04x}:{identity >> 16:04x})"
        for address, identity in zip(numbers[::2], numbers[1::2], strict=True)
    ]
    return (
        f"no checkpoint was taken, since {', '.join(names)} could write memory unseen: unbind"
        " each in the guest, or pass --switch-off to stop its DMA for the interval"
    )


def state(guest: "Guest") -> State:
    try:
        answer = guest.order("checkpoints")
    except OrderError as error:
        if error.outcome not in ("service_off", "unknown_order"):
            raise
        return State([], None, 0, 0)
    numbers = [] if answer["is_image"] else answer["open"]
    rows = zip(*[iter(numbers)] * _NUMBERS_A_CHECKPOINT, strict=True)
    return State(
        [
            {
                "number": number,
                "age": age / 1e6,
                "pages": pages,
                "sectors": sectors,
                "network": bool(network),
            }
            for number, age, pages, sectors, network in rows
        ],
        None if answer["impasse"] == "none" else answer["impasse"],
        answer["scratch_size"],
        answer["spilled"],
    )


def newest(guest: "Guest", known: State | None = None) -> Checkpoint:
    if not (found := (known or state(guest)).open):
        raise OrderError(
            "no checkpoint is open: run `underwatch checkpoint` first", "no_checkpoint"
        )
    return Checkpoint(guest, found[-1]["number"])


def rollback(guest: "Guest", number: int | None, end: bool) -> Outcome:
    return Outcome(**guest.order("rollback", number=number or newest(guest).number, end=end))


def commit(guest: "Guest", number: int | None, warn: Warn | None) -> Outcome:
    known = state(guest)
    number = number or newest(guest, known).number
    if len(known.open) == 1 and not known.scratch_size:
        warn(UNSAFE_COMMIT) if warn else warnings.warn(UNSAFE_COMMIT, stacklevel=3)
    return Outcome(**guest.order("commit", number=number))

"""A breakpoint or a watchpoint, which may take several of the hypervisor's probes."""

from collections.abc import Callable
from typing import Literal, NamedTuple, Self

from underwatch.debug.snapshot import pieces as cut
from underwatch.errors import UnderwatchError
from underwatch.guest import Guest
from underwatch.memory import Memory
from underwatch.orders.errors import LapsedError, NotPresentError, OrderError
from underwatch.orders.table import Fields
from underwatch.units import PAGE_SIZE

MAX_PROBES = 64
MAX_WATCHED = 64  # Bytes for each.

_LAPSED = "the probe was lost with the link or the boot, and its count too: set it again"

Kind = Literal["breakpoint", "watchpoint"]


class Piece(NamedTuple):
    """One probe of the hypervisor's: the address that the user knows, and the order's fields."""

    address: int
    fields: Fields


def breakpoint_pieces(memory: Memory, address: int) -> list[Piece]:
    return [Piece(address, {"address": address, "physical": _physical(memory, address)})]


def watchpoint_pieces(
    memory: Memory, address: int, size: int, reads: bool, writes: bool
) -> list[Piece]:
    if not (reads or writes):
        raise UnderwatchError("the watchpoint watches nothing: choose reads, writes or both")
    if not 0 < size <= MAX_PROBES * MAX_WATCHED:
        raise UnderwatchError(
            f"cannot watch {size:,} bytes: give 1 to {MAX_PROBES * MAX_WATCHED:,}"
        )
    found = []
    for start, length in cut(address, size, PAGE_SIZE):
        physical = _physical(memory, start)
        for offset, count in cut(0, length, MAX_WATCHED):
            fields = {"physical": physical + offset, "size": count}
            found.append(Piece(start + offset, fields | {"reads": reads, "writes": writes}))
    return found


def _physical(memory: Memory, address: int) -> int:
    if not memory.levels:
        return address
    if not (page := memory.translate(address)).present:
        raise NotPresentError("not_present", address)
    return page.physical


class Probe:
    """Made by a `Debugger`. As a context manager it removes itself."""

    def __init__(
        self,
        guest: Guest,
        kind: Kind,
        pieces: list[Piece],
        pauses: bool,
        on_removal: Callable[["Probe", list[int]], None],
    ) -> None:
        self.kind, self.pauses, self.address = kind, pauses, pieces[0].address
        self._guest, self._pieces, self._on_removal = guest, pieces, on_removal
        self._planted: dict[int, int] = {}  # The hypervisor's number, and the piece's address.
        self._hits = 0
        self._lapsed = False

    def __repr__(self) -> str:
        return f"<{self.kind} at {self.address:#x}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    @property
    def hits(self) -> int:
        """The stops that it has caused, or for a counting one what the hypervisor has counted."""
        if self._planted and not self.pauses:
            with self._guest.paused():  # Only its removal tells a probe's count.
                self._uproot()
                self.plant()
        if self._lapsed:
            raise LapsedError(_LAPSED)
        return self._hits

    def remove(self) -> None:
        numbers = list(self._planted)
        try:
            self._uproot()
        except LapsedError:
            self._planted.clear()
            self._lapsed = not self.pauses
            self._on_removal(self, [])
            raise
        self._on_removal(self, numbers)

    def plant(self) -> None:
        """All of its pieces, or none."""
        action = "pause" if self.pauses else "count"
        try:
            for address, fields in self._pieces:
                answer = self._guest.order(f"add_{self.kind}", action=action, **fields)
                self._planted[answer["probe"]] = address
        except OrderError as error:
            self.remove()
            if error.outcome != "no_memory":
                raise
            raise UnderwatchError(
                f"no room for the {self.kind}: remove others, since the hypervisor holds "
                f"{MAX_PROBES} probes, or raise its pool"
            ) from None

    def claim(self, number: int) -> int | None:
        """Counts a stop by that probe of the hypervisor's, if it is a piece. Gives its address."""
        self._hits += number in self._planted
        return self._planted.get(number)

    def _uproot(self) -> None:
        for number in list(self._planted):
            try:
                hits = self._guest.order("remove_probe", probe=number)["hits"]
            except OrderError:
                raise LapsedError(_LAPSED) from None
            del self._planted[number]
            if not self.pauses:  # The count of a pausing probe includes repeats.
                self._hits += hits

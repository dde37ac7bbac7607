"""How long things take on a link, and so how much to ask of it at once."""

from typing import NamedTuple

from underwatch.log.speed import BITS_PER_BYTE
from underwatch.log.speed import seconds_for as seconds_for
from underwatch.units import PAGE_SIZE

DEFAULT_LEASE = 5  # seconds
MAX_LEASE = 30 * 24 * 3600
_MAX_SHARE = 256 * 1024  # Above this the hypervisor is slower than its port.


def fair_share(baud: int) -> int:
    """The bytes that one order should put on the link: those of a second, in whole pages."""
    size = min(baud // BITS_PER_BYTE, _MAX_SHARE)
    return max(PAGE_SIZE, size - size % PAGE_SIZE)


class Pace(NamedTuple):
    """Times are in seconds."""

    baud: int
    lease: float
    patience: float
    """How long an order may go without a sign of progress."""

    @classmethod
    def of_cable(cls, baud: int, lease: float | None = None) -> "Pace":
        """By default the lease outlasts the longest order."""
        page = seconds_for(PAGE_SIZE, baud)
        return cls(baud, lease or max(DEFAULT_LEASE, 8 * page), max(2 * DEFAULT_LEASE, 16 * page))

    @classmethod
    def of_emulator(cls, baud: int) -> "Pace":
        """Its cable cannot be pulled, its clock may race, and its host may be very slow."""
        return cls(baud, MAX_LEASE, 12 * cls.of_cable(baud).patience)

    @property
    def renewal(self) -> float:
        return self.lease / 5

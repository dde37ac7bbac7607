"""How a probe can go wrong."""

from underwatch.errors import UnderwatchError
from underwatch.text import suggest as suggest


class ProbeError(UnderwatchError):
    """A probe cannot be understood, or does not fit the guest's kernel."""


class UndoneError(ProbeError):
    """The hit is over: it was rolled back, or its time ran out, or its probes were closed."""

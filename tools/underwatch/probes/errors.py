"""How a probe can go wrong."""

import difflib
from collections.abc import Iterable

from underwatch.errors import UnderwatchError

_FEW = 8


class ProbeError(UnderwatchError):
    """A probe cannot be understood, or does not fit the guest's kernel."""


class UndoneError(ProbeError):
    """The hit is over: it was rolled back, or its time ran out, or its probes were closed."""


def suggest(word: str, known: Iterable[str], otherwise: str = "check the name") -> str:
    """The remedy for an unknown word."""
    known = list(known)
    if close := difflib.get_close_matches(word, known, 1) or [
        each for each in known if each.lower() == word.lower()
    ]:
        return f"did you mean `{close[0]}`?"
    return f"choose from {', '.join(known)}" if 0 < len(known) <= _FEW else otherwise

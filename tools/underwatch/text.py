"""Words for the user to read."""

import difflib
from collections.abc import Iterable

_FEW = 8


def printable(text: str) -> str:
    """The guest's strings are hostile in a terminal, so invisible characters are spelt out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def suggest(word: str, known: Iterable[str], otherwise: str = "check the name") -> str:
    """The remedy for an unknown word."""
    known = list(known)
    if close := difflib.get_close_matches(word, known, 1) or [
        each for each in known if each.lower() == word.lower()
    ]:
        return f"did you mean `{close[0]}`?"
    return f"choose from {', '.join(known)}" if 0 < len(known) <= _FEW else otherwise

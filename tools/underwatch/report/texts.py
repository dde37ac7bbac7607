"""The guest's text as the page holds it: visible, bounded, and unable to end a script."""

import json
from typing import Any

from underwatch.report import limits
from underwatch.text import printable

_MORE = "…"
_MOST_FIELDS = 12


def script_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", r"\u003c")


def written_size(text: str) -> int:
    return len(script_json(text).encode()) - len('""')


def shown(text: object, size: int = limits.TEXT) -> str:
    """Escapes grow a text up to tenfold, so `size` bounds what is written and not what is read."""
    whole = "" if text is None else str(text)
    kept = printable(whole[:size])
    is_cut = len(whole) > size
    while (written := written_size(kept)) > size:
        kept, is_cut = kept[: len(kept) * size // written], True
    return kept + _MORE if is_cut else kept


def named(text: object) -> str:
    return shown(text, limits.NAME)


def field_pairs(fields: str | None) -> list[tuple[str, str]]:
    """From the free fields of an event, which are a JSON object."""
    pairs = list(json.loads(fields or "{}").items())
    listed = [
        (shown(name, 32), shown(value if isinstance(value, str) else json.dumps(value)))
        for name, value in pairs[:_MOST_FIELDS]
    ]
    if len(pairs) > _MOST_FIELDS:
        listed.append((_MORE, f"{len(pairs) - _MOST_FIELDS} more"))
    return listed

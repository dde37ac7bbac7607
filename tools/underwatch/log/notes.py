"""The recorder's own records, which a log holds between the bytes that it received."""

import json
import re
from typing import Any, NamedTuple

from underwatch.log.wire import END, ESCAPE, seal, unseal

# No frame from the hypervisor holds this, since it is not a valid escape.
MARKER = ESCAPE + b"UW"

START = b"S"
CLOCK = b"C"
EVENT = b"E"
NAMES = b"N"
SEAL = b"H"
STATE = b"W"

_VALUE_TYPES = {START: dict, CLOCK: int, EVENT: dict, NAMES: dict, SEAL: dict, STATE: dict}
RESERVED = frozenset(_VALUE_TYPES)

_NOTE = re.compile(b"%s[^%s]*%s" % (MARKER, END, END))
_OPENING, _DEFUSED = MARKER[:2], ESCAPE + b"?"


class Note(NamedTuple):
    kind: bytes
    value: Any

    def encode(self) -> bytes:
        return MARKER + seal(self.kind + json.dumps(self.value, separators=(",", ":")).encode())


def parse_note(data: bytes) -> Note | None:
    """The note that is exactly `data` (from the marker, without the end byte), if there is one."""
    body = unseal(data.removeprefix(MARKER))
    if not body:
        return None
    try:
        note = Note(body[:1], json.loads(body[1:]))
    except (ValueError, RecursionError):
        return None
    return note if isinstance(note.value, _VALUE_TYPES.get(note.kind, object)) else None


def without_notes(data: bytes) -> bytes:
    return _NOTE.sub(b"", data)


def defuse(data: bytes, previous: bytes) -> bytes:
    """Spoils each marker in what the link delivered after the byte `previous`.

    A system that boots without the hypervisor owns the port, and could otherwise write notes.
    """
    return (previous + data).replace(_OPENING, _DEFUSED)[len(previous) :]

"""The hash chain over a recording. docs/log-format.md defines it."""

import hashlib
import re
from typing import Any, NamedTuple

from underwatch.log import notes
from underwatch.log.notes import MARKER, Note, parse_note
from underwatch.log.wire import END

VERSION = 1
LONGEST_NOTE = 4096  # of those that the chain needs: seals, and those that hold the state

# Why a seal was written.
TIME, ROTATE, CLOSE, LATE = "time", "rotate", "close", "late"

SEAL_JSON = rb'\{"seal":(\d{1,18}),"cause":"([a-z]{1,16})","hash":"([0-9a-f]{64})"\}'
HEAD = re.compile(r"\b([0-9a-f]{32}):([0-9]{1,18}):([0-9a-f]{64})\b")
_SEAL = re.compile(MARKER + notes.SEAL + SEAL_JSON)
_ID = re.compile("[0-9a-f]{32}")


class Head(NamedTuple):
    """Stands for all of a recording up to one seal."""

    recording: str
    seal: int
    hash: str

    def __str__(self) -> str:
        return f"{self.recording}:{self.seal}:{self.hash}"


class Seal(NamedTuple):
    number: int
    cause: str
    hash: str

    def encode(self) -> bytes:
        value = {"seal": self.number, "cause": self.cause, "hash": self.hash}
        return Note(notes.SEAL, value).encode()


ORIGIN = Seal(0, "", "0" * 64)


class Chain:
    """Takes the bytes that follow the seal `last`."""

    def __init__(self, last: Seal = ORIGIN) -> None:
        self.last = last
        self.unsealed = 0
        self._digest = hashlib.sha256(bytes.fromhex(last.hash))

    def add(self, data: bytes) -> None:
        self._digest.update(data)
        self.unsealed += len(data)

    def seal(self, cause: str, after: bytes = b"") -> Seal:
        """The seal that would follow now, or `after` some more bytes."""
        number, digest = self.last.number + 1, self._digest.copy()
        opening = f'{{"seal":{number},"cause":"{cause}","hash":"'.encode()
        digest.update(after + MARKER + notes.SEAL + opening)
        return Seal(number, cause, digest.hexdigest())


def parse_seal(data: bytes) -> Seal | None:
    """A seal has one spelling, since its own hash cannot cover its last bytes."""
    if not (found := _SEAL.match(data)):
        return None
    seal = Seal(int(found[1]), found[2].decode(), found[3].decode())
    return seal if seal.encode() == data else None


def parse_head(text: str) -> Head | None:
    found = HEAD.fullmatch(text)
    return Head(found[1], int(found[2]), found[3]) if found else None


def parse_state(data: bytes) -> dict[str, Any] | None:
    """The value of a note that places its file in a chained recording."""
    note = parse_note(data[: -len(END)]) if data.startswith(MARKER) and data.endswith(END) else None
    if not note or note.kind not in (notes.START, notes.STATE):
        return None
    state: dict[str, Any] = note.value
    if is_newer(state):
        return state
    numbers = [state.get(name) for name in ("chain", "segment", "kept", "began")]
    is_whole = all(isinstance(number, int) for number in numbers)
    return state if is_whole and _ID.fullmatch(str(state.get("recording"))) else None


def is_newer(state: dict[str, Any]) -> bool:
    return isinstance(version := state.get("chain"), int) and version > VERSION


def first_state(start: bytes) -> dict[str, Any]:
    """Of the file that begins with these bytes. It is empty if the file began without a chain."""
    return parse_state(start[: start.find(END) + len(END)]) or {}


def seal_before(start: bytes) -> Seal:
    """The seal that the file which begins with these bytes goes on from."""
    head = parse_head(str(first_state(start).get("previous")))
    return Seal(head.seal, ROTATE, head.hash) if head else ORIGIN

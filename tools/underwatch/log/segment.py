"""Recomputes the chain through one file."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path
from typing import Any, Literal, NamedTuple

from underwatch.log import chain, notes
from underwatch.log.chain import Chain, Seal
from underwatch.log.event import counted
from underwatch.log.logfile import SAMPLE_SIZE, is_being_recorded, is_log
from underwatch.log.notes import MARKER
from underwatch.log.source import BrokenArchiveError, open_log
from underwatch.log.wire import END

_BLOCK_SIZE = 1 << 20
_MOST_FINDINGS = 20  # of each kind, in one file
_START, _SEAL = MARKER + notes.START, MARKER + notes.SEAL
# A note of the chain's, up to its end or the next marker; or else a seal that lacks its marker.
_PARTS = re.compile(rb"\xc1UW[HSW](?:[^\xc0\xc1]++|\xc1(?!U))*+\xc0?|" + chain.SEAL_JSON)

Kind = Literal["altered", "incomplete", "remark"]


class Finding(NamedTuple):
    """`altered` is proof of a change. `incomplete` means that something cannot be checked."""

    kind: Kind
    text: str
    path: str | None = None
    offset: int | None = None
    """In the unpacked bytes."""


@dataclass
class Segment:
    path: Path
    before: Seal = chain.ORIGIN
    last: Seal = chain.ORIGIN
    first_state: dict[str, Any] = field(default_factory=dict)
    last_state: dict[str, Any] = field(default_factory=dict)
    size: int = 0
    unsealed: int = 0
    is_live: bool = False
    findings: list[Finding] = field(default_factory=list)
    hashes: dict[int, str] = field(default_factory=dict)
    """Of the seals that were asked for."""

    def finding(self, kind: Kind, text: str, offset: int | None = None) -> Finding:
        return Finding(kind, text, str(self.path), offset)


def read_segment(path: Path, wanted: Container[int] = ()) -> Segment:
    segment = Segment(path, is_live=is_being_recorded(path))
    walk = _Walk(segment, wanted)
    try:
        with open_log(path) as file:
            for piece in _pieces(file):
                walk.take(piece)
    except BrokenArchiveError:
        walk.report("altered", "its compressed data is damaged or cut short", segment.size)
    walk.finish()
    return segment


def _pieces(file: BufferedReader) -> Iterator[bytes]:
    """Cut so that none of the chain's notes is in two."""
    rest = b""
    while block := file.read(_BLOCK_SIZE):
        data = rest + block
        size = max(data.rfind(END) + len(END), len(data) - chain.LONGEST_NOTE)
        if size:
            yield data[:size]
        rest = data[size:]
    if rest:
        yield rest


class _Walk:
    def __init__(self, segment: Segment, wanted: Container[int]) -> None:
        self._segment, self._wanted = segment, wanted
        self._chain = Chain()
        self._sample = b""
        self._block_start = 0
        self._opening = b""  # the first bytes of the block
        self._wreck: int | None = None  # where in the block a note of the chain's lies damaged
        self._counts: dict[Kind, int] = {}

    def take(self, data: bytes) -> None:
        segment, at = self._segment, 0
        if not segment.size:
            self._sample = data[:SAMPLE_SIZE]
            segment.before = chain.seal_before(data)
            self._go_on_from(segment.before, 0)
        for found in _PARTS.finditer(data):
            if seal := chain.parse_seal(found[0]):
                self._add(data[at : found.start()])
                self._check(seal, segment.size + found.start())
                self._go_on_from(seal, segment.size + (at := found.end()))
            elif state := chain.parse_state(found[0]):
                segment.first_state, segment.last_state = segment.first_state or state, state
            elif self._wreck is None:
                if found[1]:  # A guest can spell a seal, but cannot know the right hash.
                    start = max(at, found.start() - len(_SEAL))
                    self._add(data[at:start])
                    at = start
                    is_wreck = self._chain.seal(found[2].decode()).hash == found[3].decode()
                else:
                    is_wreck = _is_damaged(found[0])
                self._wreck = segment.size + found.start() if is_wreck else None
        self._add(data[at:])
        segment.size += len(data)

    def finish(self) -> None:
        segment = self._segment
        segment.unsealed = self._chain.unsealed
        if chain.is_newer(segment.first_state):
            text = "its chain is that of a newer release: upgrade to check it"
            segment.findings = [segment.finding("incomplete", text)]
            segment.first_state = segment.last_state = {}
            return
        self._check_unsealed()
        if not (segment.first_state or "altered" in self._counts):
            self._explain_no_chain()
        for kind, count in self._counts.items():
            if count > _MOST_FINDINGS:
                more = counted(count - _MOST_FINDINGS, "more such place")
                segment.findings.append(segment.finding(kind, f"it has {more}"))

    def report(self, kind: Kind, text: str, offset: int | None = None) -> None:
        self._counts[kind] = self._counts.get(kind, 0) + 1
        if self._counts[kind] <= _MOST_FINDINGS:
            self._segment.findings.append(self._segment.finding(kind, text, offset))

    def _add(self, data: bytes) -> None:
        self._opening += data[: len(_START) - len(self._opening)]
        self._chain.add(data)

    def _go_on_from(self, seal: Seal, offset: int) -> None:
        """From the hash that it states, so that one change does not hide the next."""
        self._chain, self._segment.last = Chain(seal), seal
        self._block_start, self._opening, self._wreck = offset, b"", None
        if seal.number in self._wanted:
            self._segment.hashes[seal.number] = seal.hash

    def _check(self, seal: Seal, offset: int) -> None:
        last, start = self._chain.last, self._block_start
        size = counted(self._chain.unsealed, "byte")
        if seal.number != last.number + 1:
            text = f"seal {seal.number} is here in place of seal {last.number + 1}"
            self.report("altered", f"{text}: a part was removed, moved, added or damaged", start)
        elif seal != self._chain.seal(seal.cause):
            text = f"the {size} from here to seal {seal.number}, at offset {offset}"
            self.report("altered", f"{text}, are not what was sealed", start)
        elif seal.cause == chain.LATE:
            self._check_unsealed()
            text = (
                f"{size} from here were sealed late, by the next recorder: "
                "a change or a cut before it started would not show"
            )
            self.report("remark", text, start)

    def _check_unsealed(self) -> None:
        """What no seal vouches for must at least look like what a killed recorder leaves."""
        if self._wreck is not None:
            self.report("altered", "a note of the chain is damaged", self._wreck)
        elif self._chain.last.cause == chain.CLOSE and not _START.startswith(self._opening):
            self.report("altered", "bytes were added after the log was closed", self._block_start)

    def _explain_no_chain(self) -> None:
        if not self._segment.size:
            text = "it is empty: nothing was recorded"
        elif self._segment.last.number:
            text = "no note says which recording it is a part of"
        elif is_log(self._sample):
            text = "it has no chain, so nothing can be checked: it is a capture, or an older log"
        else:
            text = "it is not an Underwatch log: name a file that --log wrote"
        self.report("incomplete", text)


def _is_damaged(note: bytes) -> bool:
    """One that merely stops short is what a full disk or a power cut leaves."""
    if not note.endswith(END):
        return chain.parse_seal(note[: -len(END)] + END) is not None
    return note.startswith(_SEAL) or notes.parse_note(note[: -len(END)]) is None

"""Checks that recordings are whole and unchanged."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from underwatch.errors import UnderwatchError
from underwatch.log import chain
from underwatch.log.chain import Head
from underwatch.log.event import counted
from underwatch.log.heads import HeadSource, read_heads
from underwatch.log.reading import LogPaths
from underwatch.log.rotation import number_in_name
from underwatch.log.segment import Finding, Segment, read_segment

Verdict = Literal["intact", "incomplete", "altered"]


def worst(kinds: Iterable[str]) -> Verdict:
    found = set(kinds)
    return "altered" if "altered" in found else "incomplete" if "incomplete" in found else "intact"


@dataclass
class CheckedRecording:
    recording: str | None
    """None for a file that does not say which it belongs to."""
    files: list[str] = field(default_factory=list)
    size: int = 0
    head: str | None = None
    closed: bool = False
    vouched: int | None = None
    """The last seal that agrees with a head from elsewhere."""
    findings: list[Finding] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        return worst(finding.kind for finding in self.findings)

    def as_json(self) -> dict[str, Any]:
        findings = [finding._asdict() for finding in self.findings]
        return {"verdict": self.verdict, **asdict(self), "findings": findings}


@dataclass
class Verification:
    """It is true if every recording is intact."""

    recordings: list[CheckedRecording]

    @property
    def verdict(self) -> Verdict:
        return worst(recording.verdict for recording in self.recordings)

    @property
    def findings(self) -> list[Finding]:
        return [finding for recording in self.recordings for finding in recording.findings]

    def __bool__(self) -> bool:
        return self.verdict == "intact"

    def as_json(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "recordings": [r.as_json() for r in self.recordings]}


def verify_log(
    paths: LogPaths, head: HeadSource | Iterable[HeadSource] | None = None
) -> Verification:
    """Takes the files of any number of recordings, in any order, compressed or not.

    `head` is a head that was kept elsewhere, a file of them, or several of either.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    files = {os.path.realpath(path): Path(path) for path in given}
    if not files:
        raise UnderwatchError("there is nothing to verify: name the files of a recording")
    heads: dict[str, list[Head]] = defaultdict(list)
    for known in sorted(read_heads(() if head is None else head)):
        heads[known.recording].append(known)
    wanted = {known.seal for known in itertools.chain(*heads.values())}

    groups: dict[str, list[Segment]] = defaultdict(list)
    strays = []
    for path in files.values():
        segment = read_segment(path, wanted)
        if segment.first_state:
            groups[segment.first_state["recording"]].append(segment)
        else:
            strays.append(
                CheckedRecording(None, [str(path)], segment.size, findings=segment.findings)
            )
    checked = [
        _check(name, segments, heads.get(name, []) if heads else None)
        for name, segments in groups.items()
    ]
    absent = Finding("incomplete", "a head names this recording, and none of the files is of it")
    checked += [CheckedRecording(name, findings=[absent]) for name in heads if name not in groups]
    return Verification(checked + strays)


def _first(segment: Segment) -> int:
    return int(segment.first_state["segment"])


def _last(segment: Segment) -> int:
    """Segments that were joined with `cat` are still a chain."""
    return int(segment.last_state.get("segment", _first(segment)))


def _check(name: str, segments: list[Segment], heads: list[Head] | None) -> CheckedRecording:
    segments.sort(key=lambda segment: (_first(segment), segment.size))
    newest = segments[-1]
    kept = newest.last_state.get("kept", 1)
    result = CheckedRecording(
        name,
        files=[str(segment.path) for segment in segments],
        size=sum(segment.size for segment in segments),
        head=str(Head(name, newest.last.number, newest.last.hash)) if newest.last.number else None,
        closed=newest.last.cause == chain.CLOSE and not newest.unsealed,
    )
    findings = result.findings
    findings += _check_gap(1, _first(segments[0]) - 1, kept)
    for segment, following in itertools.zip_longest(segments, segments[1:]):
        findings += segment.findings
        named = number_in_name(segment.path)
        # A larger number is the user's own, such as a date.
        if named and named != _first(segment) and named <= _last(newest):
            text = f"it is named as segment {named}, and holds segment {_first(segment)}"
            findings.append(segment.finding("altered", text))
        findings += _check_link(segment, following, kept) if following else _check_end(segment)
    if heads is not None:
        _check_heads(result, segments, heads)
    return result


def _span(first: int, last: int) -> str:
    return f"segment {first} is" if first == last else f"segments {first} to {last} are"


def _check_gap(first: int, last: int, kept: int) -> Iterator[Finding]:
    if first <= (pruned := min(last, kept - 1)):
        yield Finding("remark", f"{_span(first, pruned)} unchecked: --keep had them deleted")
    if (first := max(first, kept)) <= last:
        yield Finding("incomplete", f"{_span(first, last)} missing: name all the files")


def _check_link(segment: Segment, following: Segment, kept: int) -> Iterator[Finding]:
    if _first(following) <= _last(segment):
        if (segment.last, segment.size) == (following.last, following.size):
            yield following.finding("remark", f"it holds the same segment as {segment.path}")
        else:
            text = f"it differs from {segment.path}, and both hold segment {_first(following)}"
            yield following.finding("altered", text)
        return
    if segment.last.cause != chain.ROTATE or segment.unsealed:
        text = "it does not end with the seal of a full segment: its end was cut or changed"
        yield segment.finding("altered", text, segment.size - segment.unsealed)
    elif _first(following) == _last(segment) + 1 and following.before != segment.last:
        yield following.finding("altered", f"it does not go on from {segment.path}", 0)
    yield from _check_gap(_last(segment) + 1, _first(following) - 1, kept)


def _ends_in_rotation(segment: Segment) -> bool:
    return segment.last.cause == chain.ROTATE and not segment.unsealed


def _check_end(segment: Segment) -> Iterator[Finding]:
    offset, rest = segment.size - segment.unsealed, counted(segment.unsealed, "byte")
    if segment.last.cause == chain.CLOSE and not segment.unsealed:
        return
    if segment.is_live:
        yield segment.finding("remark", f"it is being recorded, with {rest} not yet sealed", offset)
    elif _ends_in_rotation(segment):
        text = f"the recording goes on in segment {_last(segment) + 1}, which is missing"
        yield segment.finding("incomplete", f"{text}: name all the files")
    else:
        text = (
            f"it was not closed, and has {rest} unsealed: its recorder was killed, "
            "it was copied while open, or its end was cut"
        )
        yield segment.finding("incomplete", text, offset)


def _check_heads(result: CheckedRecording, segments: list[Segment], heads: list[Head]) -> None:
    """A head in a segment that is not here says nothing: that gap has its own finding."""
    found = {number: (segment, it) for segment in segments for number, it in segment.hashes.items()}
    for head in heads:
        if head.seal not in found:
            continue
        segment, digest = found[head.seal]
        if digest != head.hash:
            since = f"after seal {result.vouched}" if result.vouched else "at or before it"
            text = f"seal {head.seal} is not the head that was kept: the chain was redone {since}"
            result.findings.append(segment.finding("altered", text))
            return
        result.vouched = head.seal
    newest = segments[-1]
    if heads and heads[-1].seal > newest.last.number and not _ends_in_rotation(newest):
        text = f"it ends at seal {newest.last.number}, and a head has seal {heads[-1].seal}"
        result.findings.append(newest.finding("altered", f"{text}: its end was cut", newest.size))
    elif result.vouched is None:
        result.findings.append(Finding("incomplete", "none of the heads vouches for these files"))

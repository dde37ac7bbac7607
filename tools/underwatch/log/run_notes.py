"""The notes in which a log tells of its run. docs/bundles.md lists them."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from underwatch.log.notes import MARKER, parse_note
from underwatch.log.source import BrokenArchiveError, open_log
from underwatch.log.wire import END

KIND = b"R"
VERSION = 1
STREAMS = ("stdout", "stderr")
_LONGEST_TEXT = 16_000  # A reader gives up on a note of 64 KiB.
_BLOCK_SIZE = 1 << 20
_LONGEST_NOTE = 1 << 16
_NOTE = re.compile(b"(%s%s[^%s]{0,%d})%s" % (MARKER, KIND, END, _LONGEST_NOTE, END))

Record = dict[str, Any]


def fingerprint(path: Path) -> Record:
    with path.open("rb") as file:
        return {"sha256": hashlib.file_digest(file, "sha256").hexdigest(), "size": file.tell()}


def notes_for(record: Record) -> Iterator[Record]:
    text = json.dumps(record)
    if len(text) <= _LONGEST_TEXT:
        yield record
        return
    for start in range(0, len(text), _LONGEST_TEXT):
        end = start + _LONGEST_TEXT
        yield {"record": "part", "text": text[start:end], "last": end >= len(text)}


def read_records(path: Path) -> Iterator[Record]:
    """Those that are intact."""
    parts = []
    for note in _notes(path):
        if note.get("record") != "part":
            yield note
            continue
        parts.append(str(note.get("text")))
        if note.get("last"):
            with suppress(ValueError, TypeError):
                yield dict(json.loads("".join(parts)))
            parts.clear()


def _notes(path: Path) -> Iterator[Record]:
    rest = b""
    with open_log(path) as file, suppress(BrokenArchiveError):
        while block := file.read1(_BLOCK_SIZE):
            whole, end, rest = (rest[-_LONGEST_NOTE:] + block).rpartition(END)
            for found in _NOTE.finditer(whole + end):
                if (note := parse_note(found[1])) and isinstance(note.value, dict):
                    yield note.value

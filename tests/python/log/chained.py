"""Recordings for the tests, and their chain by hand from docs/log-format.md."""

import hashlib
import json
import re
import shutil
from pathlib import Path
from unittest.mock import patch

from tests.python.log.encoder import framed
from underwatch.log import Recorder, sealed
from underwatch.log.rotation import Rotation

MARKER = b"\xc1UW"
NOTE = re.compile(rb"\xc1UW([A-Z])([^\xc0]*)\xc0")
SEAL = re.compile(rb'(\xc1UWH\{"seal":(\d+),"cause":"(\w+)","hash":")(\w{64})"\}[^\xc0]+\xc0')
SAMPLE = Path(__file__).with_name("samples") / "chain-1"


def files_of(log):
    """In the order in which they were written."""
    return [*sorted(log.parent.glob(f"{log.stem}.0*")), *([log] if log.exists() else [])]


def link_bytes(*paths):
    return b"".join(NOTE.sub(b"", path.read_bytes()) for path in paths)


def note(kind, value):
    return MARKER + framed(kind + json.dumps(value, separators=(",", ":")).encode())


def notes_in(path):
    found = []
    for kind, rest in NOTE.findall(path.read_bytes()):
        text = re.sub(rb"(?s)\xc1(.)", lambda escape: bytes([escape[1][0] ^ 0x20]), rest)[:-4]
        found.append((kind.decode(), json.loads(text)))
    return found


def rechained(data):
    """A whole recording with every seal computed anew, and the last one's number and hash."""
    result, digest, at, number = b"", bytes(32), 0, 0
    for number, seal in enumerate(SEAL.finditer(data), 1):
        block, cause, at = data[at : seal.start()], seal[3].decode(), seal.end()
        opening = f'H{{"seal":{number},"cause":"{cause}","hash":"'.encode()
        digest = hashlib.sha256(digest + block + MARKER + opening).digest()
        result += block + note(b"H", {"seal": number, "cause": cause, "hash": digest.hex()})
    return result + data[at:], f"{number}:{digest.hex()}"


def record(log, chunks, size=None, keep=None, killed=False, **options):
    """With a seal after each chunk. `killed` leaves the last one unsealed, and the log unclosed."""
    rotation = Rotation(size, keep=keep) if size else None
    with Recorder(log, append=True, rotation=rotation, **options) as recorder:
        with patch.object(sealed, "_SEAL_INTERVAL", 0):
            events = [
                event for chunk in chunks[: -killed or None] for event in recorder.feed(chunk)
            ]
        if killed:
            with patch.object(sealed, "_SEAL_INTERVAL", 1000):
                events += recorder.feed(chunks[-1])
            left = log.read_bytes()
    if killed:
        log.write_bytes(left)
    return events


def copy_of_sample(folder):
    shutil.rmtree(folder, ignore_errors=True)
    return files_of(shutil.copytree(SAMPLE, folder) / "lab.uwlog")

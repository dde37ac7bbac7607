"""When a log's file is full, and what its segments are called."""

import os
import re
from dataclasses import dataclass
from math import inf
from pathlib import Path

from underwatch.errors import UnderwatchError
from underwatch.log.chain import LONGEST_NOTE, first_state
from underwatch.log.source import open_log

_SIZES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_AGES = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_LEAST_SIZE = 1024
_LIMIT = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?) *(?:(s|min|h|d|w)|([kmgt]?)(?:i?b)?)", re.I | re.A)
_PACKED = r"(?:\.(?:gz|xz|bz2|zst))?"
_NUMBERED = re.compile(rf"\.([0-9]{{6,18}})(?:\.[^.]+)?{_PACKED}$")


@dataclass(frozen=True)
class Rotation:
    """A file is full at `size` bytes or `age` seconds. `keep` full ones stay, or else all."""

    size: float = inf
    age: float = inf
    keep: int | None = None


def choose_rotation(rotate: str | int | None, keep: int | None) -> Rotation | None:
    if rotate is None:
        if keep is not None:
            raise UnderwatchError("--keep counts rotated files: give --rotate too")
        return None
    if keep is not None and keep < 1:
        raise UnderwatchError(f"--keep is {keep}: give a number of files, from 1")
    limits = [_limit(text.strip()) for text in str(rotate).split(",")]
    if len(chosen := dict(limits)) < len(limits):
        raise UnderwatchError(f"--rotate is {rotate!r}: give one size, one age, or one of each")
    return Rotation(chosen.get("size", inf), chosen.get("age", inf), keep)


def _limit(text: str) -> tuple[str, float]:
    if not (found := _LIMIT.fullmatch(text)):
        raise UnderwatchError(
            f"--rotate is {text!r}: give a size such as 100M, or an age such as 1d"
        )
    amount, age, size = found.groups()
    if text.endswith("m"):
        raise UnderwatchError(f"--rotate {text} could be either: give {amount}M or {amount}min")
    value = float(amount) * (_AGES[age.lower()] if age else _SIZES[size.lower()])
    if value < (1 if age else _LEAST_SIZE):
        raise UnderwatchError(f"--rotate is {text!r}: give at least 1K or 1s")
    return "age" if age else "size", value


def segment_path(log: Path, number: int) -> Path:
    return log.with_name(f"{log.stem}.{number:06}{log.suffix}")


def number_in_name(path: Path) -> int | None:
    found = _NUMBERED.search(path.name)
    return int(found[1]) if found else None


def full_segments(log: Path) -> list[tuple[int, Path]]:
    """Those beside the log, the oldest first, compressed or not."""
    name = re.compile(rf"{re.escape(log.stem)}\.([0-9]{{6,18}}){re.escape(log.suffix)}{_PACKED}")
    matches = ((name.fullmatch(path.name), path) for path in log.parent.iterdir())
    return sorted((int(found[1]), path) for found, path in matches if found)


def check_way_is_clear(log: Path, segment: int) -> None:
    """For the file that is this segment, and for all after it."""
    for number, path in full_segments(log) if os.access(log.parent, os.R_OK) else ():
        if number >= segment:
            raise UnderwatchError(
                f"{path} is in the way of rotation: move the numbered files away, "
                "or choose another --log"
            )


def prune(log: Path, recording: str, kept: int) -> None:
    """Deletes the segments before `kept`, but none that is another recording's."""
    for number, path in full_segments(log):
        if number < kept:
            with open_log(path) as file:
                owner = first_state(file.read(LONGEST_NOTE)).get("recording")
            # Only the first can have begun before there was a chain.
            if owner == recording or (owner is None and number == 1):
                path.unlink()

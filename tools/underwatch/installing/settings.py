"""Edits underwatch.conf. The loader's own parser, built for the host, says what it means."""

import ctypes
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from underwatch.errors import UnderwatchError
from underwatch.orders.services import SERVICES
from underwatch.paths import data_file

Changes = str | Mapping[str, object] | Iterable[str]

DEFAULTS = b"# Underwatch's settings.\nport = com1\nbaud = 115200\non_failure = boot\n"
_MAX_PATH = 255


class _Reading(ctypes.Structure):
    """READING in tools/settings/reading.c."""

    _fields_ = (
        ("problem", ctypes.c_char_p),
        ("line", ctypes.c_uint32),
        ("text", ctypes.c_char * 64),
        ("next", ctypes.c_uint16 * (_MAX_PATH + 1)),
        ("next_is_here", ctypes.c_bool),
        ("boots_on_failure", ctypes.c_bool),
        ("checks", ctypes.c_bool),
    )


class Meaning(NamedTuple):
    fault: str | None
    lacks_only_next: bool
    next_here: str | None
    """The next loader's path, if it is one on the loader's own volume."""
    boots_on_failure: bool
    checks: bool


def meaning_of(settings: bytes) -> Meaning:
    try:
        library = ctypes.CDLL(str(data_file("settings.so")))
    except OSError as error:
        raise UnderwatchError(
            f"cannot check settings ({error}): use an x86-64 Linux host"
        ) from None
    names = [name.encode() for name in SERVICES]
    services = (ctypes.c_char_p * (len(names) + 1))(*names)
    reading = _Reading()
    library.ReadSettings(settings, ctypes.c_size_t(len(settings)), services, ctypes.byref(reading))
    place = f'line {reading.line}, "{reading.text.decode()}": ' if reading.line else ""
    path = bytes(reading.next).decode("utf-16-le", "replace").partition("\0")[0]
    return Meaning(
        place + reading.problem.decode() if reading.problem else None,
        bool(reading.problem) and not reading.line,
        path if reading.next_is_here else None,
        reading.boots_on_failure,
        reading.checks,
    )


def checked(settings: bytes) -> Meaning:
    meaning = meaning_of(settings)
    if meaning.fault:
        raise UnderwatchError(f"the loader would refuse the settings: {meaning.fault}")
    return meaning


def text_of(settings: bytes) -> str:
    """In the encodings that the loader reads."""
    encoding = "utf-8"
    if settings.startswith(b"\xff\xfe") or settings[1:2] == b"\0":
        encoding = "utf-16-le"
    elif settings.startswith((b"\xfe\xff", b"\0")):
        encoding = "utf-16-be"
    return re.sub(r"\r\n?", "\n", settings.decode(encoding, "replace").lstrip("\ufeff"))


def pairs_in(changes: Changes) -> dict[str, str]:
    items: Iterable[tuple[str, object]]
    if isinstance(changes, Mapping):
        items = changes.items()
    else:
        lines = [changes] if isinstance(changes, str) else list(changes)
        if bad := [line for line in lines if "=" not in line]:
            raise UnderwatchError(f"--setting {bad[0]!r} is incomplete: give KEY=VALUE")
        items = (line.partition("=")[::2] for line in lines)
    pairs = {key.strip().lower(): str(value).strip() for key, value in items}
    if bad := [key for key, value in pairs.items() if not (key + value).isprintable()]:
        raise UnderwatchError(f"--setting {bad[0]!r} has a control character: give one line")
    return pairs


def changed(settings: bytes, pairs: Mapping[str, str]) -> bytes:
    """Keeps the other lines, and the bytes if nothing changes. An empty value removes a key."""
    text = before = text_of(settings)
    for key, value in pairs.items():
        quoted = f'"{value}"' if re.search(r"(^|\s)#", value) else value
        line = f"{key} = {quoted}\n" if value else ""
        if found := re.search(rf"(?im)^[^\S\n]*{re.escape(key)}[^\S\n]*=.*\n?", text):
            text = text[: found.start()] + line + text[found.end() :]
        elif line:
            text += line if text.endswith("\n") or not text else f"\n{line}"
    return settings if text == before else text.encode()


def with_options(settings: bytes, setting: Changes, next: str | None) -> bytes:
    """As --setting and --next change them."""
    return changed(settings, pairs_in(setting) | pairs_in({"next": next} if next else {}))

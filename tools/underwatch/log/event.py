"""What a log yields: events, and notices about everything else."""

import functools
import re
import warnings
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

COMMON_FIELDS = ("machine", "boot", "seq", "time", "wall", "cpu", "type")
MICROSECONDS = 1_000_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_SECOND = (datetime.max.replace(tzinfo=UTC) - EPOCH) // timedelta(seconds=1)


class Event(dict[str, Any]):
    """The fields that `underwatch events` prints, as items and as attributes."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"a {self.get('type')} event has no field {name!r}") from None


class Notice(NamedTuple):
    """A line from the loader, or a remark on damage, the format, the link or the machine."""

    kind: Literal["loader", "damage", "format", "link", "machine"]
    text: str


NoticeHandler = Callable[[Notice], object]


class LogWarning(UserWarning):
    """A notice for which the caller gave no handler."""


def warn(notice: Notice) -> None:
    warnings.warn(notice.text, LogWarning, stacklevel=2)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def unix_microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


def wall_text(unix_us: int) -> str:
    """RFC 3339 in UTC, of fixed width, so that the order of the texts is that of the times."""
    seconds, fraction = divmod(unix_us, MICROSECONDS)
    return f"{_second_text(seconds)}.{fraction:06}Z"


@functools.lru_cache(maxsize=1)
def _second_text(seconds: int) -> str:
    moment = EPOCH + timedelta(seconds=max(0, min(seconds, _LAST_SECOND)))
    return moment.isoformat().removesuffix("+00:00")


def escaped_text(data: bytes) -> str:
    r"""UTF-8, with `\xNN` for each other byte and for a backslash that would read as such."""
    if b"\\x" in data:
        data = re.sub(rb"\\(?=x[0-9a-f]{2})", rb"\\x5c", data)
    return data.decode("utf-8", "backslashreplace")


def raw_bytes(text: str) -> bytes:
    """The exact bytes that a text field of an event stands for."""
    return re.sub(rb"\\x([0-9a-f]{2})", lambda match: bytes([int(match[1], 16)]), text.encode())

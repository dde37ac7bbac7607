"""Reads a TOML file one table at a time, and says where in the file anything is wrong."""

import codecs
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from underwatch.errors import UnderwatchError
from underwatch.text import suggest

T = TypeVar("T")

_MAX_SIZE = 1 << 20
_KINDS = {str: "text in quotes", int: "a whole number", bool: "true or false"}


class PolicyError(UnderwatchError):
    """A policy cannot be read, or does not fit the guest."""


class Section:
    """tomllib keeps no places, so a key's line is looked for below its table's header."""

    def __init__(
        self, file: str, lines: Sequence[str], values: dict[str, Any], start: int = 0
    ) -> None:
        self._file, self._lines, self._values, self._start = file, lines, values, start

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def place(self, key: str = "") -> str:
        found = (
            self._find(rf"""(^|[\[{{,.])\s*["']?{re.escape(key)}["']?\s*[=.\]]""")
            if key in self
            else []
        )
        return f"{self._file}:{(found[0] if found else self._start) + 1}"

    def error(self, key: str, problem: object) -> PolicyError:
        return PolicyError(f"{self.place(key)}: {problem}")

    @contextmanager
    def blaming(self, key: str) -> Iterator[None]:
        try:
            yield
        except PolicyError:
            raise
        except UnderwatchError as error:
            raise self.error(key, error) from None

    def only(self, *keys: str) -> None:
        for key in self._values:
            if key not in keys:
                remedy = suggest(key, keys, f"choose from {', '.join(keys)}")
                raise self.error(key, f"there is no key `{key}` here: {remedy}")

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """Without a default, it must be there."""
        if (value := self._values.get(key, default)) is None:
            raise self.error(key, f"`{key}` is missing: add it to this table")
        if type(value) is not kind:
            raise self.error(key, f"`{key}` is {value!r:.40}: give {_KINDS[kind]}")
        return value

    def choice(self, key: str, options: Sequence[str], default: str) -> str:
        if (value := self.get(key, str, default)) not in options:
            raise self.error(key, f"`{key}` cannot be `{value}`: {suggest(value, options)}")
        return value

    def texts(self, key: str, check: Callable[[str], object] = str) -> tuple[str, ...]:
        """One text stands for a list of one."""
        value = self._values.get(key, [])
        texts = [value] if isinstance(value, str) else value
        if not (isinstance(texts, list) and all(isinstance(each, str) for each in texts)):
            raise self.error(key, f'`{key}` is {value!r:.40}: give a list such as ["a", "b"]')
        with self.blaming(key):
            for text in texts:
                check(text)
        return tuple(texts)

    def table(self, key: str) -> "Section | None":
        if len(found := self.tables(key)) > 1:
            raise self.error(key, f"there is only one `{key}`: write [{key}], once")
        return found[0] if found else None

    def tables(self, key: str) -> list["Section"]:
        value = self._values.get(key, [])
        tables = [value] if isinstance(value, dict) else value
        if not (isinstance(tables, list) and all(isinstance(each, dict) for each in tables)):
            raise self.error(key, f"`{key}` is a table: write [{key}] on a line of its own")
        starts = (
            self._find(rf"""^\s*\[+\s*["']?{key}["']?\s*\]""") or self._find(rf"^\s*{key}\b") or [0]
        )
        return [
            Section(self._file, self._lines, table, starts[min(at, len(starts) - 1)])
            for at, table in enumerate(tables)
        ]

    def _find(self, pattern: str) -> list[int]:
        lines = enumerate(self._lines[self._start :], self._start)
        return [
            at
            for at, line in lines
            if not line.lstrip().startswith("#") and re.search(pattern, line)
        ]


def read_text(path: Path, most: int = _MAX_SIZE) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(most + 1)
    except OSError as error:
        raise UnderwatchError(f"cannot read {path} ({error.strerror}): check the path") from None
    if len(data) > most:
        raise UnderwatchError(f"{path} has over {most:,} bytes: check that it is the right file")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return re.sub("\r\n?", "\n", data.decode("utf-16" if is_wide else "utf-8-sig"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UnderwatchError(f"{path}:{line}: this is no UTF-8: save the file as that") from None


def read_toml(path: Path, most: int = _MAX_SIZE) -> Section:
    try:
        text = read_text(path, most)
        return Section(str(path), text.split("\n"), tomllib.loads(text))
    except UnderwatchError as error:
        raise PolicyError(str(error)) from None
    except (ValueError, RecursionError) as error:
        found = re.fullmatch(r"(.*) \(at line (\d+), (column \d+)\)", str(error))
        line, problem = (
            (found[2], f"{found[1]} at {found[3]}") if found else (text.count("\n") + 1, error)
        )
        raise PolicyError(f"{path}:{line}: {problem}: write TOML, with text in quotes") from None

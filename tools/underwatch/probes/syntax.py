"""Parses a probe's expressions, which are Python's, and says where one is wrong."""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager

from underwatch.errors import UnderwatchError
from underwatch.probes.errors import ProbeError

_STRINGS = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_C_HABITS = {"&&": "and", "||": "or", "!": "not"}
_MAX_LENGTH = 4000


class PlacedError(ProbeError):
    """One that says where it is."""


def mask_strings(text: str) -> str:
    return re.sub(_STRINGS, lambda found: "_" * len(found[0]), text)


def placed(text: str, column: int, problem: object) -> PlacedError:
    return PlacedError(f"in `{text}`, column {column + 1}: {problem}")


def parse(text: str) -> ast.expr:
    """`a->b` is `a.b`."""
    if len(text) > _MAX_LENGTH:
        raise ProbeError(f"an expression has {len(text):,} characters: split the probe")
    indent = len(text) - len(text.lstrip())
    source = re.sub(rf"({_STRINGS})|->|\s", lambda m: m[1] or {"->": ". "}.get(m[0], " "), text)
    try:
        tree = ast.parse(source.lstrip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        masked = mask_strings(source)
        if habit := re.search(r"&&|\|\||!(?!=)", masked):
            raise placed(
                text, habit.start(), f"write `{_C_HABITS[habit[0]]}` for `{habit[0]}`"
            ) from None
        column = (getattr(error, "offset", None) or len(source) + 1) - 1 + indent
        remedy = (
            "write `==` to compare"
            if re.search(r"[^=!<>]=[^=]", masked)
            else ("expressions are written as in Python")
        )
        raise placed(text, max(0, min(column, len(text))), f"bad syntax: {remedy}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.expr):
            node.col_offset += indent
            node.end_col_offset = (node.end_col_offset or 0) + indent
    return tree


@contextmanager
def blaming(text: str, node: ast.expr) -> Iterator[None]:
    """Gives an error its place, unless it has one."""
    try:
        yield
    except PlacedError:
        raise
    except UnderwatchError as error:
        column = node.col_offset
        if isinstance(node, ast.Attribute):
            column = (node.end_col_offset or 0) - len(node.attr)
        raise placed(text, max(0, column), error) from None


def split_list(text: str) -> list[str]:
    """At the commas that are in no brackets."""
    parts, depth, start = [], 0, 0
    for at, letter in enumerate(mask_strings(text) + ","):
        depth += (letter in "([") - (letter in ")]")
        if letter == "," and (depth <= 0 or at == len(text)):
            parts.append(text[start:at].strip())
            start = at + 1
    return [part for part in parts if part]


def split_name(item: str) -> tuple[str | None, str]:
    """Of `NAME=EXPRESSION`, or of an expression alone."""
    named = re.fullmatch(r"(\w+)\s*=(?!=)\s*(.*)", item, re.S | re.A)
    return (named[1], named[2]) if named else (None, item)

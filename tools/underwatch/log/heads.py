"""Reads the heads that were kept elsewhere."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from io import TextIOWrapper
from pathlib import Path

from underwatch.errors import UnderwatchError
from underwatch.log.chain import HEAD, Head, parse_head
from underwatch.log.source import open_log
from underwatch.paths import AnyPath

HeadSource = AnyPath

_FORM = "RECORDING:SEAL:HASH, with 32 and 64 hex digits"
_LIKE_A_HEAD = re.compile(r"[0-9a-f]{16}:[0-9]+:|:[0-9]+:[0-9a-f]{16}")


def read_heads(sources: HeadSource | Iterable[HeadSource]) -> set[Head]:
    """Each is a head, or a file with heads anywhere in its lines."""
    heads: set[Head] = set()
    for source in [sources] if isinstance(sources, str | os.PathLike) else sources:
        if head := parse_head(str(source).strip().lower()):
            heads.add(head)
        elif not os.path.lexists(source):
            raise UnderwatchError(f"--head {source} is no head and no file: give {_FORM}")
        elif found := set(_heads_in(Path(source))):
            heads |= found
        else:
            raise UnderwatchError(f"{source} holds no head: give lines with {_FORM}")
    return heads


def _heads_in(path: Path) -> Iterator[Head]:
    with open_log(path) as file:
        is_wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        lines = TextIOWrapper(file, "utf-16" if is_wide else "utf-8-sig", "replace")
        for number, line in enumerate(map(str.lower, lines), 1):
            if _LIKE_A_HEAD.search(HEAD.sub("", line)):
                raise UnderwatchError(f"{path}:{number}: this head is damaged: give {_FORM}")
            for recording, seal, digest in HEAD.findall(line):
                yield Head(recording, int(seal), digest)

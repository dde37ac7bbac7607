"""Gives the kernel's variables their types, and its symbols their sizes."""

import re
import tomllib
from bisect import bisect_right
from pathlib import Path
from typing import NamedTuple

from underwatch.linux.btf import POINTER_SIZE, Btf, Kind, Type
from underwatch.linux.symbols import KERNEL_MAP, Symbol, Symbols

_TABLE = Path(__file__).with_suffix(".toml")
_C_TYPE = re.compile(r"(?P<base>.*?) ?(?P<stars>\**)(\[(?P<length>\w*)\])?")


class Variable(NamedTuple):
    """Of the BTF type `base`, behind so many pointers, and perhaps in an array of those."""

    base: int
    pointers: int = 0
    length: int | None = None


def room(symbols: Symbols, symbol: Symbol) -> int:
    """The distance to the next symbol, which is all that kallsyms says of a size."""
    linked = symbols.unslid(symbol)
    after = bisect_right(symbols.linked, linked)
    if after == len(symbols) or linked < KERNEL_MAP <= symbols.linked[after]:
        return 0
    return symbols.linked[after] - linked


def variables(symbols: Symbols, types: Btf) -> dict[Symbol, Variable]:
    stated = {type.name: Variable(type.target) for type in types if type.kind == Kind.VARIABLE}
    listed: dict[str, list[str]] = {}
    for c_type, names in tomllib.loads(_TABLE.read_text()).items():
        for name in names:
            listed.setdefault(name, []).append(c_type)
    parser, found = _Parser(types), {}
    for symbol in symbols:
        if symbol.name in stated and symbol.type not in "tT":
            found[symbol] = stated[symbol.name]
        elif symbol.name in listed and (symbol.type not in "tT" or symbol.name.endswith("text")):
            options = (parser.parse(text, room(symbols, symbol)) for text in listed[symbol.name])
            if variable := next(filter(None, options), None):
                found[symbol] = variable
    return found


class _Parser:
    def __init__(self, types: Btf) -> None:
        self._types = types

    def parse(self, c_type: str, room: int) -> Variable | None:
        """None if the kernel lacks the type."""
        match = _C_TYPE.fullmatch(c_type)
        assert match
        if not (base := self._base(match["base"])):
            return None
        pointers, length = len(match["stars"]), match["length"]
        if length is None:
            return Variable(base.id, pointers)
        if length.isdigit():
            return Variable(base.id, pointers, int(length))
        fitting = room // max(POINTER_SIZE if pointers else self._types.size(base.id), 1)
        return Variable(base.id, pointers, max(self._types.enumerators.get(length, fitting), 0))

    def _base(self, text: str) -> Type | None:
        if text.startswith("struct "):
            return self._types.find(text.removeprefix("struct "), Kind.STRUCT)
        if not text.startswith("{"):
            return self._types.find(text, Kind.INT, Kind.TYPEDEF)
        names = text.strip("{}").split(",")
        nameless = (type for type in self._types if type.kind == Kind.STRUCT and not type.name)
        return next((type for type in nameless if [m.name for m in type.members] == names), None)

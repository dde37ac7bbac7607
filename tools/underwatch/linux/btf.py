"""The kernel's description of its own types: Documentation/bpf/btf.rst in Linux."""

import struct
from array import array
from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from underwatch.linux.errors import UnsupportedKernelError

HEADER = struct.Struct("<HBxIIIII")
MAGIC = 0xEB9F
POINTER_SIZE = 8

_MAX_NAME = 512
_MAX_DEPTH = 32  # of qualifiers, arrays and anonymous members, as in the kernel's own verifier
_TYPE_WORDS = 3
_SIGNED, _CHAR, _BOOL = 1, 2, 4


class Kind(IntEnum):
    VOID = 0
    INT = 1
    POINTER = 2
    ARRAY = 3
    STRUCT = 4
    UNION = 5
    ENUM = 6
    FORWARD = 7
    TYPEDEF = 8
    VOLATILE = 9
    CONST = 10
    RESTRICT = 11
    FUNCTION = 12
    PROTOTYPE = 13
    VARIABLE = 14
    SECTION = 15
    FLOAT = 16
    DECL_TAG = 17
    TYPE_TAG = 18
    ENUM64 = 19


COMPOUNDS = (Kind.STRUCT, Kind.UNION)
ENUMS = (Kind.ENUM, Kind.ENUM64)
ALIASES = (Kind.TYPEDEF, Kind.VOLATILE, Kind.CONST, Kind.RESTRICT, Kind.TYPE_TAG)
_SIZED = (Kind.INT, *COMPOUNDS, *ENUMS, Kind.SECTION, Kind.FLOAT)

# The words that follow a type: so many in any case, and so many for each of its items.
_TAILS: dict[int, tuple[int, int]] = {
    **{kind: (0, 0) for kind in Kind if kind != Kind.VOID},
    Kind.INT: (1, 0),
    Kind.ARRAY: (3, 0),
    Kind.STRUCT: (0, 3),
    Kind.UNION: (0, 3),
    Kind.ENUM: (0, 2),
    Kind.PROTOTYPE: (0, 2),
    Kind.VARIABLE: (1, 0),
    Kind.SECTION: (0, 3),
    Kind.DECL_TAG: (1, 0),
    Kind.ENUM64: (0, 3),
}


class BtfError(UnsupportedKernelError):
    def __init__(self, what: str) -> None:
        super().__init__(f"the kernel's BTF is damaged ({what}): boot a kernel that is intact")


class Member(NamedTuple):
    """Of a struct or union; or a prototype's parameter; or a variable in a section."""

    name: str
    type: int
    bit_offset: int = 0
    bit_size: int = 0  # Not 0 for a bit field.

    @property
    def offset(self) -> int:
        return self.bit_offset // 8


class Type(NamedTuple):
    id: int
    kind: Kind
    name: str = ""
    size: int = 0  # Only where BTF states it. `Btf.size` knows it for any type.
    target: int = 0  # What it points to, renames, qualifies, holds or returns.
    length: int = 0  # Of an array.
    members: tuple[Member, ...] = ()
    enumerators: tuple[tuple[str, int], ...] = ()
    signed: bool = False  # Of an int or an enum.
    is_char: bool = False
    is_bool: bool = False
    is_union: bool = False  # Of a forward declaration.


class Btf:
    """Types by id, from 0 for void, or by name. Each is decoded and checked when asked for."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._words, self._strings = _sections(data)
        self._starts, self._kinds = _index(self._words)
        self._names: dict[Kind, dict[str, int]] = {}
        self._decoded = {0: Type(0, Kind.VOID, "void")}

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[Type]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, name: str) -> bool:
        return self.find(name) is not None

    def __getitem__(self, key: int | str) -> Type:
        if isinstance(key, str):
            if found := self.find(key):
                return found
            raise UnsupportedKernelError(f"the kernel has no type `{key}`: see docs/kernel.md")
        if key not in self._decoded:
            self._decoded[key] = self._decode(self._checked(key))
        return self._decoded[key]

    def extended(self, split: bytes) -> "Btf":
        """With a module's BTF, whose ids and names go on where ours end."""
        words, strings = _sections(split)
        types, strings = (self._words + words).tobytes(), self._strings + strings
        header = HEADER.pack(MAGIC, 1, HEADER.size, 0, len(types), len(types), len(strings))
        return Btf(header + types + strings)

    @cached_property
    def enumerators(self) -> dict[str, int]:
        """Those of all enums."""
        return dict(pair for enum in self.of_kinds(*ENUMS) for pair in enum.enumerators)

    def of_kinds(self, *kinds: Kind) -> Iterator[Type]:
        return (self[id] for id, kind in enumerate(self._kinds) if kind in kinds)

    def find(self, name: str, *kinds: Kind) -> Type | None:
        """The first of that name. Without `kinds`: a struct, union, enum, typedef or number."""
        for kind in kinds or (*COMPOUNDS, *ENUMS, Kind.TYPEDEF, Kind.INT, Kind.FLOAT):
            if kind not in self._names:
                ids = [id for id, other in enumerate(self._kinds) if id and other == kind]
                self._names[kind] = {
                    self._string(self._words[self._starts[id]]): id for id in reversed(ids)
                }
            if name and name in self._names[kind]:
                return self[self._names[kind][name]]
        return None

    def resolve(self, key: int | str) -> Type:
        """The type behind any typedefs and qualifiers."""
        for _ in range(_MAX_DEPTH):
            if (found := self[key]).kind not in ALIASES:
                return found
            key = found.target
        raise BtfError("a typedef names itself")

    def size(self, key: int | str) -> int:
        count = 1
        for _ in range(_MAX_DEPTH):
            found = self.resolve(key)
            if found.kind != Kind.ARRAY:
                return count * (POINTER_SIZE if found.kind == Kind.POINTER else found.size)
            count, key = count * found.length, found.target
        raise BtfError("an array holds itself")

    def member(self, key: int | str, path: str) -> Member:
        """Follows a path such as `f_path.dentry`. The offset is from the start of `key`."""
        if found := self._follow(key, path):
            return found
        raise UnsupportedKernelError(f"the kernel's `{key}` has no `{path}`: see docs/kernel.md")

    def offset(self, key: int | str, path: str) -> int:
        return self.member(key, path).offset

    def has(self, name: str, path: str) -> bool:
        return name in self and self._follow(name, path) is not None

    def _follow(self, key: int | str, path: str) -> Member | None:
        bits, found = 0, None
        for name in path.split("."):
            if not (found := self._member(self.resolve(key), name, set(), _MAX_DEPTH)):
                return None
            bits, key = bits + found.bit_offset, found.type
        return found and found._replace(bit_offset=bits)

    def _member(self, parent: Type, name: str, seen: set[int], depth: int) -> Member | None:
        if parent.kind not in COMPOUNDS or parent.id in seen or not depth:
            return None
        seen.add(parent.id)
        for member in parent.members:
            if member.name == name:
                return member
            if not member.name and (
                inner := self._member(self.resolve(member.type), name, seen, depth - 1)
            ):
                return inner._replace(bit_offset=member.bit_offset + inner.bit_offset)
        return None

    def _decode(self, id: int) -> Type:
        start, kind = self._starts[id], Kind(self._kinds[id])
        name, info, third = self._words[start : start + _TYPE_WORDS]
        fixed, each = _TAILS[kind]
        start += _TYPE_WORDS
        tail = self._words[start : start + fixed + each * (info & 0xFFFF)]
        items = zip(*[iter(tail)] * each, strict=True)
        flag, text, checked = bool(info >> 31), self._string, self._checked
        if kind in _SIZED:
            base = Type(id, kind, text(name), size=third)
        else:
            base = Type(id, kind, text(name), target=checked(third))

        if kind == Kind.INT:
            how = tail[0] >> 24
            return base._replace(
                signed=bool(how & _SIGNED), is_char=bool(how & _CHAR), is_bool=bool(how & _BOOL)
            )
        if kind == Kind.ARRAY:
            return base._replace(target=checked(tail[0]), length=tail[2])
        if kind == Kind.FORWARD:
            return base._replace(is_union=flag)
        if kind in ENUMS:
            values = ((text(name), _integer(words, flag)) for name, *words in items)
            return base._replace(enumerators=tuple(values), signed=flag)
        if kind in COMPOUNDS:
            members = [
                Member(text(name), checked(type), *((at & 0xFFFFFF, at >> 24) if flag else (at, 0)))
                for name, type, at in items
            ]
        elif kind == Kind.SECTION:
            members = [Member("", checked(type), 8 * at) for type, at, _ in items]
        else:
            members = [Member(text(name), checked(type)) for name, type in items]
        return base._replace(members=tuple(members))

    def _checked(self, id: int) -> int:
        if not 0 <= id < len(self._starts):
            raise BtfError(f"there is no type {id}")
        return id

    def _string(self, offset: int) -> str:
        end = self._strings.find(0, offset, offset + _MAX_NAME + 1)
        if end < 0:
            raise BtfError("a name has no end")
        return self._strings[offset:end].decode("ascii", "backslashreplace")


def stated_size(header: bytes) -> int:
    """How long the BTF is that starts so."""
    if len(header) < HEADER.size:
        raise BtfError("it has no header")
    magic, version, size, types, types_size, strings, strings_size = HEADER.unpack_from(header)
    if (magic, version) != (MAGIC, 1) or size < HEADER.size or types_size % 4:
        raise BtfError("its header is wrong")
    return int(size + max(types + types_size, strings + strings_size))


def _sections(data: bytes) -> tuple["array[int]", bytes]:
    if stated_size(data) > len(data):
        raise BtfError("it is cut short")
    _, _, size, types, types_size, strings, strings_size = HEADER.unpack_from(data)
    types, strings = size + types, size + strings
    return array("I", data[types : types + types_size]), data[strings : strings + strings_size]


def _index(words: "array[int]") -> tuple[list[int], bytearray]:
    """Where each type starts, and its kind."""
    starts, kinds, at, end = [0], bytearray(1), 0, len(words)
    while at + _TYPE_WORDS <= end:
        info = words[at + 1]
        kind = info >> 24 & 0x1F
        if kind not in _TAILS:
            raise BtfError(f"type {len(starts)} is of the unknown kind {kind}")
        starts.append(at)
        kinds.append(kind)
        fixed, each = _TAILS[kind]
        at += _TYPE_WORDS + fixed + each * (info & 0xFFFF)
    if at != end:
        raise BtfError("its last type is cut short")
    return starts, kinds


def _integer(words: list[int], signed: bool) -> int:
    return int.from_bytes(array("I", words).tobytes(), "little", signed=signed)

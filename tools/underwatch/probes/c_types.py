"""The C types of a probe's values."""

import re
from typing import NamedTuple

from underwatch.linux.btf import COMPOUNDS, ENUMS, POINTER_SIZE, Btf, Kind, Type
from underwatch.probes.errors import ProbeError
from underwatch.text import suggest

_TAGS = {"struct": (Kind.STRUCT,), "union": (Kind.UNION,), "enum": ENUMS}
_AS_IN_BTF = {
    "long": "long int",
    "short": "short int",
    "long long": "long long int",
    "unsigned": "unsigned int",
    "unsigned long": "long unsigned int",
    "unsigned short": "short unsigned int",
    "unsigned long long": "long long unsigned int",
}


class CType(NamedTuple):
    """`base` is no typedef and no pointer."""

    base: Type
    pointers: int = 0

    @property
    def is_compound(self) -> bool:
        return not self.pointers and self.base.kind in COMPOUNDS

    @property
    def is_array(self) -> bool:
        return not self.pointers and self.base.kind == Kind.ARRAY

    @property
    def is_signed(self) -> bool:
        return not self.pointers and self.base.signed

    def pointer(self) -> "CType":
        return CType(self.base, self.pointers + 1)

    def __str__(self) -> str:
        tag = next((f"{tag} " for tag, kinds in _TAGS.items() if self.base.kind in kinds), "")
        return f"{tag}{self.base.name or self.base.kind.name.lower()}{' *' * self.pointers}"


SIGNED = CType(Type(-1, Kind.INT, "long int", size=8, signed=True))
UNSIGNED = CType(Type(-1, Kind.INT, "long unsigned int", size=8))


class CTypes:
    def __init__(self, btf: Btf) -> None:
        self.btf = btf

    def of(self, id: int, pointers: int = 0) -> CType:
        for _ in range(POINTER_SIZE):  # Damaged BTF may have a pointer to itself.
            if (found := self.btf.resolve(id)).kind != Kind.POINTER:
                break
            id, pointers = found.target, pointers + 1
        return CType(found, pointers)

    def parse(self, text: str) -> CType:
        words = [word for word in re.findall(r"\w+", text) if word not in ("const", "volatile")]
        kinds = _TAGS.get(words[0], ()) if words else ()
        name = " ".join(words[1:] if kinds else words)
        found = self.btf[0] if name == "void" else self.btf.find(_AS_IN_BTF.get(name, name), *kinds)
        if found is None:
            known = (each.name for each in self.btf.of_kinds(*kinds or (Kind.TYPEDEF, Kind.INT)))
            raise ProbeError(f"the kernel has no type `{text}`: {suggest(name, known)}")
        return self.of(found.id, text.count("*"))

    def size(self, type: CType) -> int:
        if type.pointers:
            return POINTER_SIZE
        return self.btf.size(type.base.id) if type.is_array else type.base.size

    def target(self, type: CType) -> CType:
        """What it points to, or holds as an array."""
        if type.is_array:
            return self.of(type.base.target)
        if not type.pointers or (type.pointers == 1 and type.base.kind == Kind.VOID):
            raise ProbeError(f'a `{type}` leads to no type: use cast("TYPE *", ...)')
        return CType(type.base, type.pointers - 1)

    def is_text(self, type: CType) -> bool:
        if type.is_array:
            return self.target(type).base.name == "char" and not self.target(type).pointers
        return type.pointers == 1 and type.base.name == "char"

    def member_names(self, type: Type) -> list[str]:
        names = []
        for member in type.members:
            inner = self.btf.resolve(member.type)
            names += [member.name] if member.name else self.member_names(inner)
        return names

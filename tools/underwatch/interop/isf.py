"""Volatility 3's Intermediate Symbol Format, from BTF and kallsyms."""

import base64
import hashlib
import re
from typing import Any

from underwatch.linux.btf import ALIASES, COMPOUNDS, ENUMS, Btf, BtfError, Kind, Member, Type
from underwatch.linux.symbols import Symbols
from underwatch.linux.variables import Variable, variables
from underwatch.version import __version__

Json = dict[str, Any]

_FORMAT = "6.2.0"
_MAX_DEPTH = 64
_FPU_STATE, _LEAST_FPU_STATE = "thread.fpu.__fpstate.regs", 512

# Plugins ask for these by name, whatever the kernel's compiler called them.
_INTEGERS = {"char": 1, "short": 2, "int": 4, "long": 8, "long long": 8}
_BY_SIZE = {size: name for name, size in _INTEGERS.items()}


def isf(symbols: Symbols, types: Btf, banner: bytes) -> Json:
    converter = _Converter(types)
    table: Json = {}
    typed = variables(symbols, types)
    for symbol in symbols:
        # Of several with one name: the first that has a type, or else the first.
        if symbol in typed and "type" not in table.get(symbol.name, ()):
            described = converter.variable(typed[symbol])
            table[symbol.name] = {"address": symbols.unslid(symbol), "type": described}
        elif symbol.name not in table:
            table[symbol.name] = {"address": symbols.unslid(symbol)}
    if entry := table.get("linux_banner"):
        entry["constant_data"] = base64.b64encode(banner + b"\0").decode()
    return {"metadata": _metadata(types), **converter.tables(), "symbols": table}


def _metadata(types: Btf) -> Json:
    # The schema has no kind of source for BTF or kallsyms. These are the nearest.
    btf = {"hash_type": "sha256", "hash_value": hashlib.sha256(types.data).hexdigest()}
    return {
        "format": _FORMAT,
        "producer": {
            "name": "underwatch",
            "version": ".".join(re.findall(r"\d+", __version__)[:3]),
        },
        "linux": {
            "symbols": [{"kind": "system-map", "name": "the guest's kallsyms"}],
            "types": [{"kind": "dwarf", "name": "the guest's BTF", **btf}],
        },
    }


class _Converter:
    """ISF has no typedefs or qualifiers, and one space of names for structs and unions."""

    def __init__(self, types: Btf) -> None:
        self._types = types
        self._names: dict[int, str] = {}  # By the id of a definition, or of its typedef.
        self._definitions: dict[str, Type] = {}
        for type in types:
            if type.kind in COMPOUNDS + ENUMS:
                taken = not type.name or type.name in self._definitions
                self._define(type.id, f"{type.name or 'unnamed'}_{type.id}" if taken else type.name)
        for type in types:
            # Volatility knows a nameless struct, such as kernel_cap_t, by its typedef.
            if type.kind == Kind.TYPEDEF and type.name not in self._definitions:
                target = types[type.target]
                if target.kind in COMPOUNDS + ENUMS and not target.name:
                    self._define(type.id, type.name)

    def _define(self, id: int, name: str) -> None:
        self._names[id], self._definitions[name] = name, self._types.resolve(id)

    def tables(self) -> Json:
        bases = {"void": _base("void", 0, False), "pointer": _base("int", 8, False)}
        for name, size in _INTEGERS.items():
            kind = "char" if size == 1 else "int"
            bases[name] = _base(kind, size, True)
            bases[f"unsigned {name}"] = _base(kind, size, False)
        for type in self._types:
            if type.kind == Kind.FLOAT:
                bases[type.name] = _base("float", type.size, True)
            elif type.kind == Kind.INT:
                kind = "bool" if type.is_bool else "char" if type.size == 1 else "int"
                bases[type.name] = _base(kind, type.size, type.signed)
        defined = self._definitions.items()
        return {
            "base_types": bases,
            "user_types": {
                n: self._compound(type) for n, type in defined if type.kind in COMPOUNDS
            },
            "enums": {name: _enum(type) for name, type in defined if type.kind in ENUMS},
        }

    def variable(self, variable: Variable) -> Json:
        described = self._describe(variable.base)
        for _ in range(variable.pointers):
            described = {"kind": "pointer", "subtype": described}
        if variable.length is None:
            return described
        return {"kind": "array", "count": variable.length, "subtype": described}

    def _compound(self, type: Type) -> Json:
        fields = {}
        for position, member in enumerate(type.members):
            field = self._field(member)
            if member.name:
                fields[member.name] = field
            elif self._types.resolve(member.type).kind in COMPOUNDS:
                fields[f"unnamed_field_{position}"] = field | {"anonymous": True}
        return {"kind": type.kind.name.lower(), "size": self._allocated(type), "fields": fields}

    def _allocated(self, type: Type) -> int:
        """Linux cuts a task short, after as much FPU state as the CPU has.

        Volatility silently drops a task unless it can read its whole size, and the last one of a
        slab may be followed by an unmapped page.
        """
        if type.name == "task_struct" and self._types.has(type.name, _FPU_STATE):
            return min(type.size, self._types.offset(type.name, _FPU_STATE) + _LEAST_FPU_STATE)
        return type.size

    def _field(self, member: Member) -> Json:
        described = self._describe(member.type)
        if not member.bit_size:
            return {"type": described, "offset": member.offset}
        unit = 8 * max(self._types.size(member.type), 1)
        position = member.bit_offset % unit
        if position + member.bit_size > unit:  # In a packed struct.
            position = member.bit_offset % 8
        bits = {"bit_position": position, "bit_length": member.bit_size}
        return {
            "type": {"kind": "bitfield", **bits, "type": described},
            "offset": (member.bit_offset - position) // 8,
        }

    def _describe(self, id: int, depth: int = 0) -> Json:
        if depth > _MAX_DEPTH:
            raise BtfError("a type is made of itself")
        type = self._types[id]
        if id in self._names:
            kind = self._definitions[self._names[id]].kind
            return {"kind": "enum" if kind in ENUMS else kind.name.lower(), "name": self._names[id]}
        if type.kind in ALIASES:
            return self._describe(type.target, depth + 1)
        if type.kind == Kind.POINTER:
            return {"kind": "pointer", "subtype": self._describe(type.target, depth + 1)}
        if type.kind == Kind.ARRAY:
            subtype = self._describe(type.target, depth + 1)
            return {"kind": "array", "count": type.length, "subtype": subtype}
        if type.kind == Kind.FORWARD:
            return {"kind": "union" if type.is_union else "struct", "name": type.name}
        if type.kind == Kind.PROTOTYPE:
            return {"kind": "function"}
        return {
            "kind": "base",
            "name": type.name if type.kind in (Kind.INT, Kind.FLOAT) else "void",
        }


def _base(kind: str, size: int, signed: bool) -> Json:
    return {"kind": kind, "size": size, "signed": signed, "endian": "little"}


def _enum(type: Type) -> Json:
    base = ("" if type.signed else "unsigned ") + _BY_SIZE.get(type.size, "int")
    return {"size": type.size, "base": base, "constants": dict(type.enumerators)}

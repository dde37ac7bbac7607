"""DWARF from BTF and kallsyms, since drgn and GDB read no BTF."""

import struct
from collections import Counter

from elftools.dwarf.dwarf_expr import DW_OP_name2opcode as OPCODES

from underwatch.interop.dwarf_encoding import Address, Reference, SectionOffset, Signed, Unit
from underwatch.linux.btf import COMPOUNDS, ENUMS, POINTER_SIZE, Btf, Kind, Type
from underwatch.linux.symbols import CODE_TYPES, Symbol, Symbols
from underwatch.linux.variables import Variable, room, variables

_C99 = 0x0C
_BOOLEAN, _FLOAT, _SIGNED, _SIGNED_CHAR, _UNSIGNED, _UNSIGNED_CHAR = 2, 4, 5, 6, 7, 8  # DW_ATE_*

_WRAPPERS = {
    Kind.TYPEDEF: "typedef",
    Kind.VOLATILE: "volatile_type",
    Kind.CONST: "const_type",
    Kind.RESTRICT: "restrict_type",
}
_IN_REGISTER = (Kind.INT, Kind.POINTER, *ENUMS)
_ARGUMENT_REGISTERS = (5, 4, 1, 2, 8, 9)  # rdi, rsi, rdx, rcx, r8 and r9, as DWARF numbers them.
# Arguments are known to be in those only as a function starts: up to and at the instruction
# after its ENDBR64, which is where GDB breaks.
_ENTRY_SIZE = 5
_LOCATION_LIST = struct.Struct("<QQHB16x")


def dwarf(symbols: Symbols, types: Btf) -> dict[str, bytes]:
    """The debugging sections, by name."""
    return _Writer(symbols, types).sections()


class _Writer:
    """A type's entry has its BTF id as a label."""

    def __init__(self, symbols: Symbols, types: Btf) -> None:
        self._symbols, self._types = symbols, types
        self._text = symbols["_text"]
        self._unit = Unit()
        self._locations = bytearray()

    def sections(self) -> dict[str, bytes]:
        unit = self._unit
        code = [s for s in self._symbols if s.type in CODE_TYPES and s.address >= self._text]
        size = max((s.address for s in code), default=self._text) + 1 - self._text
        unit.add(
            "compile_unit",
            children=True,
            name="vmlinux.btf",
            producer="underwatch",
            language=_C99,
            low_pc=Address(self._text),
            high_pc=size,
        )
        for type in self._types:
            self._type(type)
        for symbol, variable in variables(self._symbols, self._types).items():
            self._variable(symbol, variable)
        namesakes = Counter(symbol.name for symbol in code)
        for symbol in code:
            # BTF does not say which of several functions with one name it describes.
            function = self._types.find(symbol.name, Kind.FUNCTION)
            if function and namesakes[symbol.name] == 1:
                self._function(symbol, self._types[function.target])
        unit.end_children()
        return unit.sections() | {".debug_loc": bytes(self._locations)}

    def _refer(self, id: int) -> Reference | None:
        """None for void, and for what is no type."""
        type, kind = self._types[id], self._types.resolve(id).kind
        if type.kind == Kind.TYPE_TAG:
            return self._refer(type.target)
        if not id or kind in (Kind.FUNCTION, Kind.VARIABLE, Kind.SECTION, Kind.DECL_TAG):
            return None
        return Reference(id)

    def _type(self, type: Type) -> None:
        unit, id, kind, name = self._unit, type.id, type.kind, type.name or None
        if kind in (Kind.INT, Kind.FLOAT):
            unit.add("base_type", id, name=name, byte_size=type.size, encoding=_encoding(type))
        elif kind == Kind.POINTER:
            unit.add("pointer_type", id, byte_size=POINTER_SIZE, type=self._refer(type.target))
        elif kind in _WRAPPERS:
            unit.add(_WRAPPERS[kind], id, name=name, type=self._refer(type.target))
        elif kind == Kind.ARRAY:
            self._array(id, self._refer(type.target), type.length)
        elif kind == Kind.FORWARD:
            tag = "union_type" if type.is_union else "structure_type"
            unit.add(tag, id, name=name, declaration=True)
        elif kind in COMPOUNDS:
            self._compound(type)
        elif kind in ENUMS:
            self._enum(type)
        elif kind == Kind.PROTOTYPE:
            returns = self._refer(type.target)
            unit.add("subroutine_type", id, children=True, prototyped=True, type=returns)
            self._parameters(type)

    def _array(self, label: object, element: Reference | None, length: int) -> None:
        self._unit.add("array_type", label, children=True, type=element)
        self._unit.add("subrange_type", count=length)
        self._unit.end_children()

    def _compound(self, type: Type) -> None:
        unit, tag = self._unit, "union_type" if type.kind == Kind.UNION else "structure_type"
        unit.add(tag, type.id, children=True, name=type.name or None, byte_size=type.size)
        for member in type.members:
            if member.bit_size:
                place = {"data_bit_offset": member.bit_offset, "bit_size": member.bit_size}
            else:
                place = {"data_member_location": member.offset}
            what = self._refer(member.type)
            unit.add("member", children=False, name=member.name or None, type=what, **place)
        unit.end_children()

    def _enum(self, type: Type) -> None:
        unit, name = self._unit, type.name or None
        if not type.enumerators:
            unit.add("enumeration_type", type.id, name=name, declaration=True)
            return
        unit.add("enumeration_type", type.id, children=True, name=name, byte_size=type.size)
        for name, value in type.enumerators:
            unit.add("enumerator", name=name, const_value=Signed(value) if type.signed else value)
        unit.end_children()

    def _variable(self, symbol: Symbol, variable: Variable) -> None:
        unit, type = self._unit, self._refer(variable.base)
        for level in range(variable.pointers):
            unit.add("pointer_type", (symbol, level), byte_size=POINTER_SIZE, type=type)
            type = Reference((symbol, level))
        if variable.length is not None:
            self._array(symbol, type, variable.length)
            type = Reference(symbol)
        location = bytes([OPCODES["DW_OP_addr"]]) + symbol.address.to_bytes(8, "little")
        unit.add("variable", name=symbol.name, type=type, external=True, location=location)

    def _function(self, symbol: Symbol, prototype: Type) -> None:
        self._unit.add(
            "subprogram",
            children=True,
            name=symbol.name,
            external=True,
            prototyped=True,
            type=self._refer(prototype.target),
            low_pc=Address(symbol.address),
            high_pc=room(self._symbols, symbol),
        )
        self._parameters(prototype, symbol.address)

    def _parameters(self, prototype: Type, entry: int | None = None) -> None:
        # A struct that is passed or returned by value may take any number of registers.
        known = entry is not None and self._types.resolve(prototype.target).kind not in COMPOUNDS
        for position, parameter in enumerate(prototype.members):
            if not parameter.type:
                self._unit.add("unspecified_parameters")
                break
            passed = self._types.resolve(parameter.type)
            known = known and passed.kind in _IN_REGISTER and passed.size <= POINTER_SIZE
            self._unit.add(
                "formal_parameter",
                name=parameter.name or None,
                type=self._refer(parameter.type),
                location=self._location(entry, position) if entry and known else None,
            )
        self._unit.end_children()

    def _location(self, entry: int, position: int) -> SectionOffset | None:
        if position >= len(_ARGUMENT_REGISTERS):
            return None
        offset = SectionOffset(len(self._locations))
        register = OPCODES["DW_OP_reg0"] + _ARGUMENT_REGISTERS[position]
        start = entry - self._text
        self._locations += _LOCATION_LIST.pack(start, start + _ENTRY_SIZE, 1, register)
        return offset


def _encoding(type: Type) -> int:
    if type.kind == Kind.FLOAT:
        return _FLOAT
    if type.is_bool:
        return _BOOLEAN
    if type.size == 1:
        return _SIGNED_CHAR if type.signed else _UNSIGNED_CHAR
    return _SIGNED if type.signed else _UNSIGNED

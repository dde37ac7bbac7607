"""A variable's location and type in DWARF, as an expression of the probe language."""

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from elftools.dwarf.callframe import FDE, CallFrameInfo
from elftools.dwarf.die import DIE
from elftools.dwarf.dwarf_expr import DWARFExprParser
from elftools.dwarf.dwarfinfo import DWARFInfo

# By DWARF's numbers: System V ABI for AMD64, "DWARF Register Number Mapping".
_REGISTERS = ("rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp")
_REGISTERS_BY_NUMBER = dict(enumerate([*_REGISTERS, *(f"r{n}" for n in range(8, 16)), "rip"]))

_MASK = (1 << 64) - 1
_SIGN = 1 << 63
_UNSIGNED = {1: "unsigned char", 2: "short unsigned int", 4: "unsigned int", 8: "long unsigned int"}
_OPERATORS = {"plus": "+", "minus": "-", "mul": "*", "and": "&", "or": "|", "xor": "^", "shl": "<<"}
_CONSTANTS = {f"const{size}{sign}" for size in ("", 1, 2, 4, 8) for sign in "us"}
_COPIES = {"dup": 0, "over": 1}
_KEYWORDS = {
    "DW_TAG_structure_type": "struct ",
    "DW_TAG_union_type": "union ",
    "DW_TAG_enumeration_type": "enum ",
}
_QUALIFIERS = {f"DW_TAG_{name}_type" for name in ("const", "volatile", "restrict", "atomic")}

_GONE = "is optimised out"
_OBSTACLES = {
    "piece": "is in pieces",
    "bit_piece": "is in pieces",
    "entry_value": "is known only to the caller",
    "parameter_ref": "is known only to the caller",
    "implicit_pointer": "points to something that is optimised out",
}

# Length, CIE pointer, then an FDE's start and size. On x86-64, .eh_frame has a relative start.
_FRAME_HEAD = struct.Struct("<II")
_DEBUG_FRAME_SPAN = struct.Struct("<QQ")
_EH_FRAME_SPAN = struct.Struct("<iI")
_DEBUG_FRAME_CIE = 0xFFFF_FFFF


class UnreadableError(Exception):
    """Its text goes on from the variable's name."""


class _Term(NamedTuple):
    """A sum, so that offsets fold. The base needs no more brackets, and a constant has none."""

    base: str = ""
    offset: int = 0

    def plus(self, offset: int) -> "_Term":
        return _Term(self.base, self.offset + offset)

    @property
    def operand(self) -> str:
        return f"({self})" if self.base and self.offset else str(self)

    def __str__(self) -> str:
        if not self.base:
            return _number(self.offset)
        if not self.offset:
            return self.base
        return f"{self.base} {'-' if self.offset < 0 else '+'} {_number(abs(self.offset))}"


class _Place(NamedTuple):
    term: _Term
    in_memory: bool  # Whether the term is the variable's address, or else its value.


def holder(die: DIE, attribute: str) -> DIE | None:
    """The entry that has the attribute: this one, or one that it is a copy or definition of."""
    if attribute in die.attributes:
        return die
    for link in ("DW_AT_abstract_origin", "DW_AT_specification"):
        if link in die.attributes:
            return holder(die.get_DIE_from_attribute(link), attribute)
    return None


def inherited(die: DIE, attribute: str) -> Any:
    found = holder(die, attribute)
    return found.attributes[attribute].value if found else None


def name_of(die: DIE) -> str:
    return str((inherited(die, "DW_AT_name") or b"").decode(errors="replace"))


def spans(entries: Sequence[Any], die: DIE) -> Iterator[tuple[range, Any]]:
    """The addresses that each entry of a range list or location list stands for."""
    base = inherited(die.cu.get_top_DIE(), "DW_AT_low_pc") or 0
    for entry in entries:
        if hasattr(entry, "base_address"):
            base = entry.base_address
        else:
            start = 0 if entry.is_absolute else base
            yield range(start + entry.begin_offset, start + entry.end_offset), entry


class Locations:
    """Takes addresses as they were linked. Those in its expressions go through `slid`."""

    def __init__(self, dwarf: DWARFInfo, slid: Callable[[int], int]) -> None:
        self._dwarf, self._slid = dwarf, slid

    def expression(self, variable: DIE, function: DIE | None, pc: int) -> str:
        if source := holder(variable, "DW_AT_location"):
            code = self._code(source, "DW_AT_location", function, pc)
            place = self._run(code, function, pc)
        elif (value := inherited(variable, "DW_AT_const_value")) is not None:
            place = _Place(_constant(value), in_memory=False)
        elif inherited(variable, "DW_AT_external"):
            place = _Place(_Term(f'symbol("{name_of(variable)}")'), in_memory=True)
        else:
            raise UnreadableError(_GONE)
        return _typed(_type_of(variable), place)

    def _code(self, die: DIE, attribute: str, function: DIE | None, pc: int) -> Sequence[int]:
        value = die.attributes[attribute].value
        if not isinstance(value, int):
            return list(value)
        lists = self._dwarf.location_lists()
        if lists is None:
            raise ValueError("it has no location lists")
        # GCC's views tell apart the statements at one address, which a breakpoint cannot. As in
        # GDB, an empty range counts only at a function's entry, where it places a parameter.
        at_entry = function is not None and inherited(function, "DW_AT_low_pc") == pc
        for span, entry in spans(lists.get_location_list_at_offset(value, die), die):
            if pc in span or (at_entry and span.start == span.stop == pc):
                return list(entry.loc_expr)
        raise UnreadableError(_GONE)

    def _run(self, code: Sequence[int], function: DIE | None, pc: int) -> _Place:
        """DWARF 5, sections 2.5 and 2.6, with text on the stack in place of numbers."""
        steps = [
            (step.op_name.removeprefix("DW_OP_").removeprefix("GNU_"), list[Any](step.args))
            for step in DWARFExprParser(self._dwarf.structs).parse_expr(list(code))
        ]
        if not steps:
            raise UnreadableError(_GONE)
        for name, _ in steps:
            if name in _OBSTACLES:
                raise UnreadableError(_OBSTACLES[name])
        stack: list[_Term] = []
        in_memory = True
        for name, arguments in steps:
            if (stem := name.rstrip("0123456789")) in ("lit", "reg", "breg"):
                name, arguments = f"{stem}x", [int(name.removeprefix(stem)), *arguments]
            in_memory &= name not in ("regx", "implicit_value", "stack_value")
            if name == "addr":
                stack.append(_Term(offset=self._slid(arguments[0])))
            elif name == "fbreg":
                stack.append(self._frame_base(function, pc).plus(arguments[0]))
            elif name == "call_frame_cfa":
                stack.append(self._frame_address(pc))
            elif name not in ("stack_value", "nop"):
                _step(stack, name, arguments)
        return _Place(stack[-1], in_memory)

    def _frame_base(self, function: DIE | None, pc: int) -> _Term:
        if function is None or "DW_AT_frame_base" not in function.attributes:
            raise UnreadableError("is in a frame that has no base")
        return self._run(self._code(function, "DW_AT_frame_base", function, pc), None, pc).term

    def _frame_address(self, pc: int) -> _Term:
        for span, frames, offset in self._frames:
            # The public way parses every entry, which for a kernel takes most of a minute.
            if pc in span and isinstance(entry := frames._parse_entry_at(offset), FDE):
                rule = [row for row in entry.get_decoded().table if row["pc"] <= pc][-1]["cfa"]
                if rule.expr:
                    return self._run(rule.expr, None, pc).term
                return _register(rule.reg).plus(rule.offset)
        raise UnreadableError("is in a frame that has no call frame information")

    @cached_property
    def _frames(self) -> list[tuple[range, CallFrameInfo, int]]:
        """The code that each frame description covers, and where the description is."""
        index = []
        for section, eh in (self._dwarf.debug_frame_sec, False), (self._dwarf.eh_frame_sec, True):
            if section is None:
                continue
            stream, size, address = section.stream, section.size, section.address
            frames = CallFrameInfo(stream, size, address, self._dwarf.structs, eh)
            stream.seek(0)
            data, offset = stream.read(), 0
            while offset + _FRAME_HEAD.size <= len(data):
                length, cie = _FRAME_HEAD.unpack_from(data, offset)
                if length and cie != (0 if eh else _DEBUG_FRAME_CIE):
                    at = offset + _FRAME_HEAD.size
                    start, size = (_EH_FRAME_SPAN if eh else _DEBUG_FRAME_SPAN).unpack_from(
                        data, at
                    )
                    start += address + at if eh else 0
                    index.append((range(start, start + size), frames, offset))
                offset += 4 + length
        return index


def _step(stack: list[_Term], name: str, arguments: list[Any]) -> None:
    """An operation that needs only the stack."""
    if name in _CONSTANTS or name in ("litx", "implicit_value"):
        stack.append(_constant(arguments[0]))
    elif name in ("regx", "bregx"):
        stack.append(_register(arguments[0]).plus(sum(arguments[1:])))
    elif name == "plus_uconst":
        stack.append(stack.pop().plus(arguments[0]))
    elif name in ("deref", "deref_size") and (size := [*arguments, 8][0]) in _UNSIGNED:
        stack.append(_Term(f'cast("{_UNSIGNED[size]} *", {stack.pop()})[0]'))
    elif name in ("neg", "not"):
        stack.append(_Term(f"({'-' if name == 'neg' else '~'}{stack.pop().operand})"))
    elif name in _OPERATORS or name in ("shr", "shra"):
        right = stack.pop()
        stack.append(_binary(name, stack.pop(), right))
    elif name in _COPIES or name == "pick":
        stack.append(stack[-1 - (arguments[0] if arguments else _COPIES[name])])
    elif name == "drop":
        stack.pop()
    elif name == "swap":
        stack.insert(-1, stack.pop())
    elif name == "rot":
        stack.insert(-2, stack.pop())
    else:
        raise UnreadableError(f"needs the unsupported DW_OP_{name}")


def _binary(name: str, left: _Term, right: _Term) -> _Term:
    if name in ("plus", "minus") and not right.base:
        return left.plus(right.offset if name == "plus" else -right.offset)
    if name in _OPERATORS:
        return _Term(f"({left.operand} {_OPERATORS[name]} {right.operand})")
    # Spelt so that it does not matter whether `>>` is signed, or whether sums wrap.
    word, count = f"({left.operand} & {_MASK:#x})", right.operand
    if name == "shr":
        return _Term(f"({word} >> {count})")
    return _Term(f"((({word} ^ {_SIGN:#x}) >> {count}) - ({_SIGN:#x} >> {count}))")


def _register(number: int) -> _Term:
    if number not in _REGISTERS_BY_NUMBER:
        raise UnreadableError("is in a register that is no general one")
    return _Term(f"regs.{_REGISTERS_BY_NUMBER[number]}")


def _constant(value: int | bytes | list[int]) -> _Term:
    if isinstance(value, int):
        return _Term(offset=value)
    if len(value) > 8:
        raise UnreadableError("is a constant of more than 64 bits")
    return _Term(offset=int.from_bytes(value, "little"))


def _number(value: int) -> str:
    return str(value) if abs(value) < 0x1000 else hex(value)


def _typed(kind: DIE | None, place: _Place) -> str:
    bare = _bare(kind)
    if bare and bare.tag == "DW_TAG_array_type":
        if not place.in_memory:
            raise UnreadableError("is an array that is not in memory")
        return f'cast("{_spell(kind) or "void"} *", {place.term})'
    if (name := _spell(kind)) is None:
        raise UnreadableError("has a type without a name")
    if place.in_memory:
        return f'cast("{name} *", {place.term})[0]'
    return f'cast("{name}", {place.term})'


def _type_of(die: DIE) -> DIE | None:
    found = holder(die, "DW_AT_type")
    return found.get_DIE_from_attribute("DW_AT_type") if found else None


def _bare(kind: DIE | None) -> DIE | None:
    if kind and (kind.tag in _QUALIFIERS or kind.tag == "DW_TAG_typedef"):
        return _bare(_type_of(kind))
    return kind


def _spell(kind: DIE | None) -> str | None:
    """As BTF has it, with an array standing for its element. None if it has no name."""
    if kind is None:
        return "void"
    if kind.tag == "DW_TAG_pointer_type":
        return f"{_spell(_type_of(kind)) or 'void'} *"
    if kind.tag in _QUALIFIERS or _is_array_or_code(kind):
        return None if kind.tag == "DW_TAG_subroutine_type" else _spell(_type_of(kind))
    if name := name_of(kind):
        return _KEYWORDS.get(str(kind.tag), "") + name
    is_enum = kind.tag == "DW_TAG_enumeration_type" and "DW_AT_type" in kind.attributes
    return _spell(_type_of(kind)) if is_enum else None


def _is_array_or_code(kind: DIE) -> bool:
    """Under any typedef. A pointer to a function counts."""
    bare = _bare(kind)
    if bare and bare.tag == "DW_TAG_pointer_type":
        target = _bare(_type_of(bare))
        return target is not None and target.tag == "DW_TAG_subroutine_type"
    return bare is not None and bare.tag in ("DW_TAG_array_type", "DW_TAG_subroutine_type")

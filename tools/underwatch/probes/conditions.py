"""Compiles conditions into skips. A comparison with a value that is missing is false."""

import ast
from dataclasses import replace
from typing import TYPE_CHECKING

from underwatch.probes.c_types import CType
from underwatch.probes.errors import ProbeError
from underwatch.probes.terms import Term
from underwatch.programs import LOAD_SIZES, Label, Variable
from underwatch.text import suggest
from underwatch.units import WORD

if TYPE_CHECKING:
    from underwatch.probes.compiler import Compiler


def is_condition(node: ast.expr) -> bool:
    match node:
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
            return True
        case ast.Call(func=ast.Attribute(attr="startswith")):
            return True
    return False


def skip_unless(compiler: "Compiler", node: ast.expr, label: Label, to: Variable) -> None:
    program = compiler.program
    with compiler.blaming(node):
        match node:
            case ast.BoolOp(op=ast.And(), values=parts):
                for part in parts:
                    skip_unless(compiler, part, label, to)
            case ast.BoolOp(values=[*parts, last]):
                is_true = Label()
                for part in parts:
                    _skip_if(compiler, part, is_true, to)
                skip_unless(compiler, last, label, to)
                program.place(is_true)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                _skip_if(compiler, operand, label, to)
            case ast.Compare(left=left, ops=ops, comparators=others):
                for one, op, other in zip([left, *others], ops, others, strict=False):
                    _compare(compiler, one, op, other, label, to)
            case ast.Call(
                func=ast.Attribute(value=owner, attr="startswith"),
                args=[ast.Constant(value=str(start))],
            ):
                _load_text(compiler, compiler.term(owner, to), to)
                _skip_unless_bytes(compiler, start.encode(), label, to)
            case ast.Call(func=ast.Attribute(attr="startswith")):
                raise ProbeError('`startswith` takes one text: write startswith("TEXT")')
            case _:
                compiler.value(node, to)
                program.emit("skip_if_missing", to, to, label)
                program.skip_if_equal(to, program.zero, label)


def _skip_if(compiler: "Compiler", node: ast.expr, label: Label, to: Variable) -> None:
    skip_unless(compiler, node, is_false := Label(), to)
    compiler.program.skip(label)
    compiler.program.place(is_false)


def _compare(
    compiler: "Compiler", left: ast.expr, op: ast.cmpop, right: ast.expr, label: Label, to: Variable
) -> None:
    program, is_true = compiler.program, Label()
    if isinstance(op, ast.Is | ast.IsNot):
        if not (isinstance(right, ast.Constant) and right.value is None):
            raise ProbeError("`is` only tests for None: use `==`")
        compiler.value(left, to)
        program.emit("skip_if_missing", to, to, is_true if isinstance(op, ast.Is) else label)
        if isinstance(op, ast.Is):
            program.skip(label)
    elif isinstance(op, ast.In | ast.NotIn):
        if not isinstance(right, ast.Tuple | ast.List | ast.Set):
            raise ProbeError("`in` takes a list: write `in (A, B)`")
        _match(compiler, left, right.elts, isinstance(op, ast.In), label, to)
    elif (
        isinstance(op, ast.Eq) and isinstance(right, ast.Constant) and isinstance(right.value, int)
    ):
        number = compiler.term(right, to).offset
        _skip_unless_number(compiler, compiler.term(left, to), number, label, to)
    elif isinstance(op, ast.Eq | ast.NotEq):
        _match(compiler, left, [right], isinstance(op, ast.Eq), label, to)
    else:
        low, high = to, compiler.above(to)
        if compiler.common_type(compiler.value(left, low), compiler.value(right, high)).is_signed:
            sign = program.set(WORD // 2, to=program.scratch)
            program.emit("bit_xor", low, sign)
            program.emit("bit_xor", high, sign)
        if isinstance(op, ast.Gt | ast.LtE):
            low, high = high, low
        if isinstance(op, ast.Lt | ast.Gt):
            program.emit("skip_if_below", low, high, is_true)
            program.skip(label)
        else:
            program.emit("skip_if_missing", low, high, label)
            program.emit("skip_if_below", low, high, label)
    program.place(is_true)


def _skip_unless_number(
    compiler: "Compiler", term: Term, number: int, label: Label, to: Variable
) -> None:
    """The commonest filter. A positive number of the term's type needs no sign extended."""
    size = compiler.types.size(term.type)
    if (
        term.kind == "memory"
        and term.type.is_signed
        and not term.bits
        and number < 1 << 8 * size - 1
    ):
        term = replace(term, type=CType(term.type.base._replace(signed=False)))
    compiler.load(term, to)
    compiler.program.skip_unless_equal(
        to, compiler.program.set(number, to=compiler.above(to)), label
    )


def _match(
    compiler: "Compiler",
    left: ast.expr,
    options: list[ast.expr],
    is_wanted: bool,
    label: Label,
    to: Variable,
) -> None:
    """Skips unless `left` is one of the options, or without `is_wanted` unless it is none."""
    program, term, other = compiler.program, compiler.term(left, to), compiler.above(to)
    names = term.format.split("|") if "|" in term.format else None
    texts = [o.value for o in options if isinstance(o, ast.Constant) and isinstance(o.value, str)]
    is_text = bool(texts) and not names
    if is_text and len(texts) < len(options):
        raise ProbeError("the list has both text and numbers: give one kind")
    _load_text(compiler, term, to) if is_text else compiler.load(term, to)
    found = Label() if is_wanted else label
    if not is_wanted:
        probe = program.load(to, 0, 1, to=other) if is_text else to
        program.emit("skip_if_missing", probe, probe, label)
    for option in options:
        match option:
            case ast.Constant(value=str(text)) if names:
                if text not in names:
                    raise ProbeError(f"it is never `{text}`: {suggest(text, filter(None, names))}")
                program.skip_if_equal(to, program.set(names.index(text), to=other), found)
            case ast.Constant(value=str(text)):
                _skip_unless_bytes(compiler, text.encode() + b"\0", differs := Label(), to)
                program.skip(found)
                program.place(differs)
            case _:
                compiler.value(option, other)
                if not is_wanted:
                    program.emit("skip_if_missing", other, other, label)
                program.skip_if_equal(to, other, found)
    if is_wanted:
        program.skip(label)
        program.place(found)


def _load_text(compiler: "Compiler", term: Term, to: Variable) -> None:
    type = compiler.load(term, to)
    if not ((type.pointers == 1 and type.base.size == 1) or term.format == "s"):
        raise ProbeError(f"a `{term.type}` is no text: compare it with a number, or use text()")


def _skip_unless_bytes(compiler: "Compiler", data: bytes, label: Label, to: Variable) -> None:
    program, at = compiler.program, 0
    while at < len(data):
        size = max(each for each in LOAD_SIZES if each <= len(data) - at)
        wanted = program.set(int.from_bytes(data[at : at + size], "little"), to=program.scratch)
        program.skip_unless_equal(program.load(to, at, size, to=compiler.above(to)), wanted, label)
        at += size

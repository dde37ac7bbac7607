"""Turns expressions into a program for the hypervisor.

Each method compiles into the variable `to`, and may overwrite those above it.
"""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from underwatch.linux.task_program import MAX_DEPTH, TaskProgram
from underwatch.orders.table import enumeration
from underwatch.probes import conditions, functions, syntax
from underwatch.probes.c_types import SIGNED, UNSIGNED, CType, CTypes
from underwatch.probes.errors import ProbeError
from underwatch.probes.scope import Scope
from underwatch.probes.tables import Table
from underwatch.probes.terms import FOLDS, OPERATIONS, WORD_BITS, Term, constant, narrowed
from underwatch.programs import LOAD_SIZES, VARIABLES, Label, Variable
from underwatch.text import suggest
from underwatch.units import WORD

_MAX_NESTING = 16  # Of names that stand for expressions.


class Compiler:
    def __init__(self, scope: Scope, path_depth: int = MAX_DEPTH) -> None:
        self.scope, self.path_depth = scope, path_depth
        self.types = CTypes(scope.site.types)
        self.program = TaskProgram(scope.site.types)
        self.first = self.program.variable()
        self._texts: list[str] = []

    @contextmanager
    def reading(self, text: str) -> Iterator[ast.expr]:
        """Parses an expression, in which errors are then placed."""
        if len(self._texts) == _MAX_NESTING:
            raise ProbeError(f"`{text}` stands for itself: rename one")
        node = syntax.parse(text)
        self._texts.append(text)
        try:
            with self.blaming(node):
                yield node
        except RecursionError:
            raise ProbeError("an expression is nested too deeply: simplify it") from None
        finally:
            self._texts.pop()

    @contextmanager
    def blaming(self, node: ast.expr) -> Iterator[None]:
        """Only the user's own text is blamed, and not what a name in it stands for."""
        if len(self._texts) == 1:
            with syntax.blaming(self._texts[0], node):
                yield
        else:
            yield

    def above(self, to: Variable, steps: int = 1) -> Variable:
        if to + steps >= VARIABLES:
            raise ProbeError("the expression is nested too deeply: simplify it")
        return Variable(to + steps)

    def expand(self, text: str, to: Variable) -> Term:
        with self.reading(text) as node:
            return self.term(node, to)

    def value(self, node: ast.expr, to: Variable) -> CType:
        """Leaves the number in `to`. An array gives its address."""
        with self.blaming(node):
            return self.load(self.term(node, to), to)

    def term(self, node: ast.expr, to: Variable) -> Term:
        with self.blaming(node):
            match node:
                case ast.Constant(value=int(number)) if number < WORD:
                    return constant(int(number))
                case ast.Name(id=name):
                    return self._name(name, to)
                case ast.Attribute(value=ast.Name(id="regs"), attr=name):
                    return self._register(name, to)
                case ast.Attribute(value=owner, attr=name):
                    return self.member(self.term(owner, to), name, to)
                case ast.Subscript(value=owner, slice=key) if table := self.table(owner):
                    keys = key.elts if isinstance(key, ast.Tuple) else [key]
                    return self.use_table("look_up", table, keys, to)
                case ast.Subscript(value=owner, slice=index):
                    return self._element(self.term(owner, to), index, to)
                case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATIONS:
                    return self._arithmetic(OPERATIONS[type(op)], left, right, to)
                case ast.UnaryOp(op=ast.USub(), operand=operand):
                    return self._arithmetic("difference", self._like(0, node), operand, to)
                case ast.UnaryOp(op=ast.Invert(), operand=operand):
                    return self._arithmetic("bit_xor", operand, self._like(-1, node), to)
                case ast.IfExp(test=test, body=body, orelse=otherwise):
                    return self._choose(test, body, otherwise, to)
                case _ if conditions.is_condition(node):
                    return self._choose(node, self._like(1, node), self._like(0, node), to)
                case ast.Call():
                    return functions.call(self, node, to)
                case ast.Constant(value=str()):
                    raise ProbeError("text can only be compared: put it after `==` or `!=`")
            raise ProbeError("a probe cannot compute this: see docs/probes.md")

    def load(self, term: Term, to: Variable) -> CType:
        program, size = self.program, self.types.size(term.type)
        if term.kind == "constant":
            program.set(term.offset, to=to)
        elif term.kind == "value" or term.type.is_array:
            if term.offset:
                program.add(to, term.offset, to=to)
        elif term.type.is_compound or size not in LOAD_SIZES:
            raise ProbeError(f"a `{term.type}` is no number: name a member, or use address_of()")
        elif term.bits:
            start, count = term.bits
            span = next((each for each in LOAD_SIZES if 8 * each >= start + count), 8)
            program.load(to, term.offset, span, to=to)
            self.extract(to, start, count, term.type.is_signed)
        else:
            program.load(to, term.offset, size, to=to)
            if term.type.is_signed:
                self.extract(to, 0, 8 * size, True)
        return self.types.target(term.type).pointer() if term.type.is_array else term.type

    def extract(self, to: Variable, start: int, count: int, is_signed: bool) -> None:
        if count < WORD_BITS:
            program, distance = self.program, self.program.scratch
            program.emit("shift_left", to, program.set(WORD_BITS - start - count, to=distance))
            if start:
                program.set(WORD_BITS - count, to=distance)
            program.emit("shift_signed" if is_signed else "shift_right", to, distance)

    def convert(self, term: Term, type: CType, to: Variable, start: int = 0) -> Term:
        """Takes a value of that type from the bits at `start`."""
        if (size := self.types.size(type)) not in LOAD_SIZES or type.is_array:
            raise ProbeError(f'a `{type}` is no number: use at("{type}", ADDRESS)')
        register = None if start else term.register
        if term.kind == "constant":
            value = narrowed(term.offset >> start, 8 * size, type.is_signed)
            return Term(type, "constant", value, register=register)
        self.load(term, to)
        self.extract(to, start, 8 * size, type.is_signed)
        return Term(type, register=register)

    def dereference(self, term: Term, to: Variable) -> Term:
        target = self.types.target(term.type)
        if term.type.is_array or term.kind == "value":
            return Term(target, "memory", term.offset)
        self.load(term, to)
        return Term(target, "memory")

    def member(self, owner: Term, name: str, to: Variable) -> Term:
        if owner.type.pointers == 1:
            owner = self.dereference(owner, to)
        if not owner.type.is_compound:
            raise ProbeError(f'a `{owner.type}` has no members: use cast("struct NAME *", ...)')
        names = self.types.member_names(owner.type.base)
        if (name := name if name in names else name.removesuffix("_")) not in names:
            raise ProbeError(f"`{owner.type}` has no `{name}`: {suggest(name, names)}")
        found = self.types.btf.member(owner.type.base.id, name)
        type = self.types.of(found.type)
        if owner.kind == "memory":
            bits = (found.bit_offset % 8, found.bit_size) if found.bit_size else None
            return Term(type, "memory", owner.offset + found.offset, bits)
        if found.bit_size:
            raise ProbeError(f"`{name}` is a bit field in a register: use `>>` and `&`")
        return self.convert(owner, type, to, found.bit_offset)

    def table(self, node: ast.expr) -> Table | None:
        found = self.scope.definitions.get(node.id) if isinstance(node, ast.Name) else None
        return found if isinstance(found, Table) else None

    def use_table(self, operation: str, table: Table, keys: list[ast.expr], to: Variable) -> Term:
        if self.scope.registers is not None:
            raise ProbeError("only the hypervisor looks into a table so: call its read()")
        if not 1 <= len(keys) <= 2:
            raise ProbeError(f"a key has {len(keys)} numbers: give one or two")
        if operation != "look_up" and not table.is_learned:
            raise ProbeError("only the host changes this table: make it with learned=True")
        self.value(keys[0], to)
        second = self.above(to) if keys[1:] else self.program.zero
        for key in keys[1:]:
            self.value(key, second)
        self.program.emit(operation, to, second, table.number)
        return Term(UNSIGNED)

    def _name(self, name: str, to: Variable) -> Term:
        meaning = self.scope.look_up(name)
        if isinstance(meaning, Table):
            raise ProbeError(f"`{name}` is a table: write {name}[KEY]")
        return constant(meaning) if isinstance(meaning, int) else self.expand(meaning, to)

    def _register(self, name: str, to: Variable) -> Term:
        if name not in (known := enumeration("register")):
            raise ProbeError(f"there is no register `{name}`: {suggest(name, known)}")
        if self.scope.registers is not None:
            return Term(UNSIGNED, "constant", self.scope.registers[name], register=name)
        self.program.get_register(name, to=to)
        return Term(UNSIGNED, register=name)

    def _element(self, owner: Term, index: ast.expr, to: Variable) -> Term:
        first, step = self.dereference(owner, to), self.above(to)
        size, position = self.types.size(first.type), self.term(index, step)
        if position.kind == "constant":
            return replace(first, offset=first.offset + position.offset * size)
        self.load(position, step)
        self.program.emit("product", step, self.program.set(size, to=self.program.scratch))
        self.program.sum(to, step)
        return first

    def common_type(self, *types: CType) -> CType:
        """Signed, unless one needs all 64 bits."""
        is_wide = any(self.types.size(each) == 8 and not each.is_signed for each in types)
        return UNSIGNED if is_wide else SIGNED

    def _arithmetic(self, operation: str, left: ast.expr, right: ast.expr, to: Variable) -> Term:
        first, other = self.term(left, to), self.above(to)
        second = self.term(right, other)
        type = self.common_type(first.type, second.type)
        if first.type.is_array or second.type.is_array:
            type = UNSIGNED
        if operation == "shift_right" and first.type.is_signed:
            operation = "shift_signed"
        if first.kind == second.kind == "constant":
            return Term(type, "constant", FOLDS[operation](first.offset, second.offset) % WORD)
        self.load(first, to)
        if second.kind == "constant" and operation in ("sum", "difference"):
            return Term(type, "value", FOLDS[operation](0, second.offset))
        self.load(second, other)
        self.program.emit(operation, to, other)
        return Term(type)

    def _choose(self, test: ast.expr, body: ast.expr, otherwise: ast.expr, to: Variable) -> Term:
        other, done = Label(), Label()
        conditions.skip_unless(self, test, other, to)
        type = self.value(body, to)
        self.program.skip(done)
        self.program.place(other)
        second = self.value(otherwise, to)
        self.program.place(done)
        return Term(type if type.pointers else self.common_type(type, second))

    @staticmethod
    def _like(number: int, node: ast.expr) -> ast.expr:
        return ast.copy_location(ast.Constant(number), node)

"""What a probe is to do, and the program that does it."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from underwatch.linux.task_program import MAX_DEPTH
from underwatch.log.values import RESERVED_FIELDS
from underwatch.orders.table import order_type
from underwatch.probes import conditions, fetches, syntax
from underwatch.probes.compiler import Compiler
from underwatch.probes.errors import ProbeError
from underwatch.probes.scope import Scope
from underwatch.programs import Label, ProgramError

CANCEL = "cancel"
_MAX_FIELDS = 32
_PATH_DEPTHS = (MAX_DEPTH, 32, 24, 16, 12, 8, 4)


class Code(NamedTuple):
    program: bytes
    layout: str


@dataclass
class Recipe:
    """The texts are expressions, as `Probes.add` takes them."""

    conditions: list[str]
    show: str | None = None
    returns: str | None = None
    tally: tuple[int, str] | None = None
    """A table's number, and the key to count by."""
    alerts: bool = False
    asks: bool = False

    def compile(self, scope: Scope) -> Code:
        """Paths get as many components as there is room for."""
        limits = {field.name: field.max for field in order_type("add_hook").takes}
        for depth in _PATH_DEPTHS:
            compiler = Compiler(scope, depth)
            layout = self._write(compiler)
            if len(layout.encode()) > limits["layout"]:
                raise ProbeError("the names of the fields are too long: shorten some, as in a=NAME")
            try:
                if len(program := compiler.program.assemble()) <= limits["program"]:
                    return Code(program, layout)
            except ProgramError:
                continue
        raise ProbeError("the probe does too much for one program: split it in two")

    def _write(self, compiler: Compiler) -> str:
        program, to, end = compiler.program, compiler.first, Label()
        for condition in self.conditions:
            with compiler.reading(condition) as node:
                conditions.skip_unless(compiler, node, end, to)
        program.emit("match")
        if self.tally:
            compiler.load(compiler.expand(self.tally[1], to), to)
            program.emit("note", to, program.zero, self.tally[0])
        if self.returns is not None:
            check_refusal(compiler.scope, self.returns)
            with compiler.reading("0" if self.returns == CANCEL else self.returns) as node:
                compiler.value(node, to)
            program.emit("refuse", to)
        layout = []
        for name, text in self._fields(compiler.scope).items():
            with compiler.reading(text) as node:
                layout.append(f"{name}:{fetches.put(compiler, node)}")
        if self.alerts or self.show is not None:
            program.emit("alert" if self.alerts else "report")
        if self.asks:
            program.emit("ask")
        program.place(end)
        return ",".join(layout)

    def _fields(self, scope: Scope) -> dict[str, str]:
        if self.show is None and not self.alerts:
            return {}
        fields = {"pid": "current.tgid", "comm": "current.comm"}
        for item in syntax.split_list(self.show or ""):
            given, expression = syntax.split_name(item)
            if given:
                pairs = [(given, expression)]
            elif item == "*":
                pairs = [(name, name) for name in scope.site.shown]
            elif item not in ("pid", "comm") or item in scope.site.shown:
                pairs = [(_name_for(item), item)]
            else:
                continue
            for name, text in pairs:
                while name in fields or name in RESERVED_FIELDS:
                    name += "_"
                fields[name] = text
        if len(fields) > _MAX_FIELDS:
            raise ProbeError(f"the probe shows {len(fields)} values: keep to {_MAX_FIELDS}")
        return fields


def _name_for(expression: str) -> str:
    """`path(file)` is `path`, and `file.f_pos` is `f_pos`."""
    names = re.findall(r"[A-Za-z_]\w*", expression, re.A) or ["value"]
    return str(names[0] if expression.startswith("path(") else names[-1])


def check_refusal(scope: Scope, refusal: Any) -> None:
    site = scope.site
    if site.is_code and not (site.is_entry or site.source == "returning"):
        raise ProbeError(
            "only a function's entry or return can give its result: probe one of those"
        )
    if site.is_code and refusal == CANCEL:
        raise ProbeError("a function cannot be cancelled without a result: use `return VALUE`")
    if not site.is_code and refusal != CANCEL:
        raise ProbeError("only a function has a result: use `cancel`")


def constant_of(scope: Scope, refusal: int | str) -> int:
    check_refusal(scope, refusal)
    compiler = Compiler(scope)
    term = compiler.expand("0" if refusal == CANCEL else str(refusal), compiler.first)
    if term.kind != "constant":
        raise ProbeError(f"`{refusal}` must be known beforehand: give a constant, such as -EPERM")
    return term.offset

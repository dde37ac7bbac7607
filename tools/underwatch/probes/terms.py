"""What the compiler knows of an expression's value, and the arithmetic that it can do itself."""

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from underwatch.log.values import signed
from underwatch.probes.c_types import SIGNED, UNSIGNED, CType
from underwatch.units import WORD

WORD_BITS = 64


@dataclass(frozen=True)
class Term:
    """A constant is `offset` itself. Any other is `offset` more than the variable that it was
    compiled into: as a value, or as the address of one in memory."""

    type: CType
    kind: Literal["constant", "value", "memory"] = "value"
    offset: int = 0
    bits: tuple[int, int] | None = None
    """Where a bit field starts, and its size."""
    register: str | None = None
    """The one that holds it, and that an assignment would change."""
    format: str = ""


def constant(value: int) -> Term:
    return Term(SIGNED if value < WORD // 2 else UNSIGNED, "constant", value % WORD)


def narrowed(value: int, bits: int, is_signed: bool) -> int:
    """As a register holds it after the extension to 64 bits."""
    value %= 1 << bits
    return (value - (1 << bits) if is_signed and value >> (bits - 1) else value) % WORD


OPERATIONS: dict[type[ast.operator], str] = {
    ast.Add: "sum",
    ast.Sub: "difference",
    ast.Mult: "product",
    ast.BitAnd: "bit_and",
    ast.BitOr: "bit_or",
    ast.BitXor: "bit_xor",
    ast.LShift: "shift_left",
    ast.RShift: "shift_right",
}
FOLDS: dict[str, Callable[[int, int], int]] = {
    "sum": operator.add,
    "difference": operator.sub,
    "product": operator.mul,
    "bit_and": operator.and_,
    "bit_or": operator.or_,
    "bit_xor": operator.xor,
    "shift_left": lambda a, b: a << b % WORD_BITS,
    "shift_right": lambda a, b: a >> b % WORD_BITS,
    "shift_signed": lambda a, b: signed(a) >> b % WORD_BITS,
}

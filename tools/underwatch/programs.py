"""Assembles the programs that the hypervisor runs, and reads their values: see docs/orders.md."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, NewType

from underwatch.errors import UnderwatchError
from underwatch.log.values import Truncated as Truncated
from underwatch.log.values import Value as Value
from underwatch.log.values import read_round
from underwatch.log.wire import Cursor, MalformedError, number
from underwatch.orders.errors import LinkError, NotPresentError
from underwatch.orders.table import enumeration
from underwatch.units import WORD

if TYPE_CHECKING:
    from underwatch.guest import Guest
    from underwatch.memory import Memory

MAX_INSTRUCTIONS = 512
MAX_SIZE = 4096
VARIABLES = 16
LOAD_SIZES = (1, 2, 4, 8)

_ROUNDS_PER_ORDER = 256

Variable = NewType("Variable", int)


class ProgramError(UnderwatchError):
    """A program breaks a limit of the hypervisor."""


class Label:
    """A place to skip to, which `Program.place` fixes later."""


class _Instruction(NamedTuple):
    operation: str
    a: int = 0
    b: int = 0
    n: int | Label = 0


class Program:
    """Each method adds one instruction. Those that compute give a new variable, or fill `to`."""

    argument = Variable(0)
    zero = Variable(1)  # Never written.

    def __init__(self) -> None:
        self._code: list[_Instruction] = []
        self._places: dict[Label, int] = {}
        self._variables = 2

    def variable(self) -> Variable:
        if self._variables == VARIABLES:
            raise ProgramError(f"the program needs over {VARIABLES} variables: reuse some")
        self._variables += 1
        return Variable(self._variables - 1)

    def set(self, value: int, *, to: Variable | None = None) -> Variable:
        return self._compute("set", to, 0, value)

    def get_register(self, name: str, *, to: Variable | None = None) -> Variable:
        if name not in (registers := enumeration("register")):
            raise ProgramError(f"there is no register {name!r}: see docs/orders.md")
        return self._compute("get_register", to, 0, registers.index(name))

    def add(self, base: Variable, amount: int, *, to: Variable | None = None) -> Variable:
        return self._compute("add", to, base, amount)

    def sum(self, total: Variable, amount: Variable) -> Variable:
        return self._compute("sum", total, amount, 0)

    def difference(self, total: Variable, amount: Variable) -> Variable:
        return self._compute("difference", total, amount, 0)

    def load(
        self, base: Variable, offset: int = 0, size: int = 8, *, to: Variable | None = None
    ) -> Variable:
        if size not in LOAD_SIZES:
            raise ProgramError(f"a load has {size} bytes: give 1, 2, 4 or 8")
        return self._compute(f"load{size}", to, base, offset)

    def skip_if_equal(self, a: Variable, b: Variable, label: Label) -> None:
        self.emit("skip_if_equal", a, b, label)

    def skip_unless_equal(self, a: Variable, b: Variable, label: Label) -> None:
        self.emit("skip_unless_equal", a, b, label)

    def emit(self, operation: str, a: int = 0, b: int = 0, n: int | Label = 0) -> None:
        """Any operation of docs/orders.md."""
        self._code.append(_Instruction(operation, a, b, n))

    def skip(self, label: Label) -> None:
        self.skip_if_equal(self.zero, self.zero, label)

    def place(self, label: Label) -> None:
        self._places[label] = len(self._code)

    def put_number(self, value: Variable) -> None:
        self.emit("put_number", value)

    def put_bytes(self, address: Variable, size: Variable, limit: int) -> None:
        self.emit("put_bytes", address, size, limit)

    def put_string(self, address: Variable, limit: int) -> None:
        self.emit("put_string", address, 0, limit)

    def prepend(self, address: Variable, size: Variable, limit: int) -> None:
        self.emit("prepend", address, size, limit)

    def mark_truncated(self) -> None:
        self.emit("mark_truncated")

    def stop(self) -> None:
        self.emit("stop")

    def assemble(self) -> bytes:
        operations, code = enumeration("operation"), bytearray()
        for following, (operation, a, b, n) in enumerate(self._code, 1):
            if isinstance(n, Label):
                n = self._places.get(n, 0) - following
                if n < 0:
                    raise ProgramError("a program can only skip ahead: place the label later")
            code += b"".join(map(number, (operations.index(operation), a, b, n % WORD)))
        if len(self._code) > MAX_INSTRUCTIONS or len(code) > MAX_SIZE:
            raise ProgramError(
                f"the program has {len(self._code)} instructions in {len(code)} bytes: "
                f"keep it to {MAX_INSTRUCTIONS} in {MAX_SIZE}"
            )
        return bytes(code)

    def _compute(self, operation: str, to: Variable | None, b: int, n: int) -> Variable:
        to = self.variable() if to is None else to
        self.emit(operation, to, b, n)
        return to


def decode_rounds(values: bytes) -> list[list[Value]]:
    """What each round of a `fetch` put out."""
    cursor, rounds = Cursor(values), []
    try:
        while not cursor.at_end():
            rounds.append(read_round(cursor))
    except MalformedError:
        raise LinkError("a program's values make no sense: upgrade underwatch") from None
    return rounds


def fetch(guest: "Guest", memory: "Memory", code: bytes, argument: int) -> list[Value]:
    """The values of one round."""
    return next(walk(guest, memory, code, argument, until=0, batch=1))


def walk(
    guest: "Guest",
    memory: "Memory",
    code: bytes,
    argument: int,
    until: int,
    batch: int = _ROUNDS_PER_ORDER,
) -> Iterator[list[Value]]:
    """The values of each round, up to the one that leaves `until` as the argument.

    If one leaves it missing, NotPresentError follows. The caller must notice a loop.
    """
    fields = {"root": memory.root, "levels": memory.levels, "until": until, "limit": batch}
    while True:
        answer = guest.order("fetch", program=code, argument=argument, **fields)
        yield from decode_rounds(answer["values"])
        if answer["broken"]:
            raise NotPresentError
        if (argument := answer["next"]) == until:
            return

"""What a callback sees of the guest, and what it can do to it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from underwatch.log.values import signed, spell
from underwatch.memory import FRAME, Memory
from underwatch.orders.errors import NotPresentError
from underwatch.orders.table import Fields, enumeration
from underwatch.probes import fetches
from underwatch.probes.c_types import CTypes
from underwatch.probes.compiler import Compiler
from underwatch.probes.errors import ProbeError, UndoneError
from underwatch.probes.recipe import CANCEL, constant_of
from underwatch.probes.scope import Scope
from underwatch.probes.sites import ARGUMENT_REGISTERS
from underwatch.probes.terms import Term, narrowed
from underwatch.programs import LOAD_SIZES, Value, fetch
from underwatch.units import WORD

if TYPE_CHECKING:
    from underwatch.checkpoints import Checkpoint
    from underwatch.probes.probes import Probe

MAX_STACK_DATA = 512
_SETTABLE = enumeration("register")[: enumeration("register").index("rflags") + 1]
_STACK_ALIGNMENT = 16
_PATH_DEPTH = 32

Argument = int | str | bytes | bytearray
Caller = Callable[[bytes, bytes], Fields]
"""Has the guest run from these registers, with this on its stack, until the question is back."""


class Hit:
    """Valid until the callback returns. The guest stands still meanwhile, but for calls."""

    def __init__(self, probe: "Probe", scope: Scope, question: Fields, caller: Caller) -> None:
        self.probe, self.guest = probe, scope.catalogue.kernel.guest
        self.number: int = question["number"]
        """The same again, if a rollback brings the hit back."""
        self.cpu: int = question["of_cpu"]
        self.registers = dict(zip(enumeration("register"), question["registers"], strict=False))
        """Changes to the general ones, `rip` and the arithmetic flags take effect at the end."""
        self.refusal: int | None = None
        self._scope = replace(scope, registers=self.registers, details=question["details"])
        self.kernel, self._caller = scope.catalogue.kernel, caller
        self._own_memory = self.guest.virtual(self.registers["cr3"] & FRAME, self.kernel.levels)

    def __getitem__(self, expression: str) -> Any:
        return self.evaluate(expression)

    def __setitem__(self, target: str, value: int | bytes) -> None:
        self.assign(target, value)

    def evaluate(self, expression: str, **names: int | str) -> Any:
        """An int; bytes for text, arrays and structs; a choice's word; None if it is missing."""
        compiler = self._compiler(names)
        with compiler.reading(expression) as node:
            format = fetches.put(compiler, node)
        value = self._run(compiler)
        if isinstance(value, int) and "|" in format:
            return spell(value, format)
        if format == "p" and value == b"":
            return b"/"
        return signed(value) if isinstance(value, int) and format == "d" else value

    def assign(self, target: str, value: int | bytes, **names: int | str) -> None:
        """Changes an argument, a local, a global or a member."""
        compiler = self._compiler(names)
        term = compiler.expand(target, compiler.first)
        if term.register in _SETTABLE and isinstance(value, int):
            self.registers[str(term.register)] = value % WORD
            return
        size = compiler.types.size(term.type)
        fits = (
            size in LOAD_SIZES if isinstance(value, int) else len(value) <= size and not term.bits
        )
        if term.kind != "memory" or not fits:
            raise ProbeError(f"`{target}` cannot take {value!r:.40}: name a variable that holds it")
        fetches.put_term(compiler, Term(term.type.pointer(), "value", term.offset, format="x"))
        if not isinstance(address := self._run(compiler), int):
            raise NotPresentError
        if isinstance(value, int) and term.bits:
            start, count = term.bits
            size, mask = -(-(start + count) // 8), (1 << count) - 1 << start
            value = (
                int.from_bytes(self.read(address, size), "little") & ~mask | value << start & mask
            )
        if isinstance(value, int):
            value = (value % (1 << 8 * size)).to_bytes(size, "little")
        self.write(address, value.ljust(size, b"\0"))

    def memory(self, address: int) -> Memory:
        """The kernel's, or for a lower address that of the process."""
        kernel = self.kernel.memory
        return kernel if address >= kernel.user_end else self._own_memory

    def read(self, address: int, size: int) -> bytes:
        return self.memory(address).read(address, size)

    def write(self, address: int, data: bytes) -> None:
        self.memory(address).write(address, data)

    def returns(self, value: int | str) -> None:
        """Has the function give this result: at its entry, without running it."""
        self.refusal = constant_of(self._scope, value)

    def cancel(self) -> None:
        """Fails the disk request, or keeps the exception from the guest."""
        self.returns(CANCEL)

    def call(self, function: str | int, *arguments: Argument) -> int:
        """Has the task call a function of the kernel. It may sleep, if the probed code could.

        Text and bytes are passed as pointers to copies on the stack. A bytearray is copied back.
        """
        if len(arguments) > len(ARGUMENT_REGISTERS):
            raise ProbeError(f"a call has {len(arguments)} arguments: give six at most")
        known = self._scope.catalogue.function(function) if isinstance(function, str) else None
        frame, data, places = _lay_out(self.registers["rsp"], arguments)
        registers = self.registers | dict(zip(ARGUMENT_REGISTERS, places, strict=False))
        registers |= {"rsp": frame, "rip": known.address if known else int(function), "rax": 0}
        answer = self._caller(pack_registers(registers), data)
        for argument, place in zip(arguments, places, strict=True):
            if isinstance(argument, bytearray):
                argument[:] = answer["data"][place - frame :][: len(argument)]
        if not (known and known.prototype):
            return int(answer["result"])
        types = CTypes(known.types)
        type = types.of(known.prototype.target)
        result = (
            narrowed(answer["result"], 8 * types.size(type), type.is_signed)
            if types.size(type)
            else 0
        )
        return signed(result) if type.is_signed else result

    @contextmanager
    def buffer(self, size: int) -> Iterator[int]:
        """The address of kernel memory that lasts for the block. This may sleep."""
        name = "vmalloc" if "vmalloc" in self.kernel.symbols else "vmalloc_noprof"
        if not (address := self.call(name, max(size, 1))):
            raise ProbeError(f"the guest has no {size:,} bytes to lend: free some of its memory")
        try:
            yield address
        finally:
            self.call("vfree", address)

    def roll_back(self, checkpoint: "Checkpoint") -> NoReturn:
        """Takes the guest back to before this hit, and so ends the callback."""
        checkpoint.rollback()
        raise UndoneError("the hit was rolled back")

    @contextmanager
    def undone(self) -> Iterator[None]:
        """A checkpoint takes the guest back to before the block, whatever its calls did."""
        with self.guest.checkpoint():
            yield

    def _compiler(self, names: dict[str, int | str]) -> Compiler:
        return Compiler(
            replace(self._scope, definitions={**self._scope.definitions, **names}), _PATH_DEPTH
        )

    def _run(self, compiler: Compiler) -> Value:
        """The kernel's own tables come first, since a kernel thread only borrows the others."""
        code = compiler.program.assemble()
        for memory in (self.kernel.memory, self._own_memory):
            if (value := fetch(self.guest, memory, code, 0)[0]) is not None:
                return value
        return None


def pack_registers(registers: dict[str, int]) -> bytes:
    return b"".join((registers[name] % WORD).to_bytes(8, "little") for name in _SETTABLE)


def _lay_out(rsp: int, arguments: tuple[Argument, ...]) -> tuple[int, bytes, list[int]]:
    """The stack pointer for a call, what lies from there up, and the arguments as numbers."""
    data, offsets = b"", []
    for argument in arguments:
        offsets.append(len(data))
        if not isinstance(argument, int):
            data += argument.encode() + b"\0" if isinstance(argument, str) else argument
            data += bytes(-len(data) % 8)
    if len(data) > MAX_STACK_DATA:
        raise ProbeError(f"a call has over {MAX_STACK_DATA} bytes of data: use buffer()")
    frame = rsp - len(data) - _STACK_ALIGNMENT & -_STACK_ALIGNMENT
    pairs = zip(arguments, offsets, strict=True)
    return frame, data, [each if isinstance(each, int) else frame + at for each, at in pairs]

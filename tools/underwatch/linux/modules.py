"""Loaded modules and their symbols."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from underwatch.linux.btf import Btf
from underwatch.linux.errors import CorruptKernelError
from underwatch.linux.symbols import Symbol, Symbols
from underwatch.memory import ADDRESS_LIMIT, Memory
from underwatch.orders.errors import NotPresentError

_MAX_MODULES = 4096
_MAX_BYTES = 64 << 20  # For all modules together.
_MAX_NAME = 512
_UNFORMED = 3  # enum module_state
_ELF_SYMBOL = struct.Struct("<I4xQ8x")
_EXPORT_PREFIX = "__ksymtab_"


class Module(NamedTuple):
    name: str
    address: int  # Of its code, as in /proc/modules.
    size: int  # Of its code.
    symbols: list[Symbol]  # In the order of /proc/kallsyms, which is not by address.


def list_modules(memory: Memory, symbols: Symbols, types: Btf) -> list[Module]:
    with _reading(memory, types) as reader:
        found = reader.entries(symbols.get("modules"), "module")
        formed = (each for each in found if reader.field(each, "module", "state") != _UNFORMED)
        return [reader.module(each) for each in formed]


def read_module_btf(memory: Memory, symbols: Symbols, types: Btf, name: str) -> bytes:
    """Empty if it has none."""
    with _reading(memory, types) as reader:
        for entry in reader.entries(symbols.get("btf_modules"), "btf_module"):
            btf = reader.read(reader.field(entry, "btf_module", "btf"), types.size("btf"))
            if reader.name(btf, "btf") == name:
                return reader.read(*(reader.field(btf, "btf", p) for p in ("data", "data_size")))
    return b""


@contextmanager
def _reading(memory: Memory, types: Btf) -> Iterator["_Reader"]:
    try:
        yield _Reader(memory, types)
    except NotPresentError:
        raise CorruptKernelError("the list of modules has a wild pointer") from None


class _Reader:
    def __init__(self, memory: Memory, types: Btf) -> None:
        self._memory, self._types, self._budget = memory, types, _MAX_BYTES

    def read(self, address: int, size: int) -> bytes:
        self._spend(size)
        if not 0 <= address <= ADDRESS_LIMIT - size:
            raise NotPresentError
        return self._memory.read(address, size)

    def field(self, data: bytes, name: str, path: str) -> int:
        return int.from_bytes(self._slice(data, name, path)[:8], "little")

    def entries(self, head: int | None, type: str) -> Iterator[bytes]:
        """The structures on a list, which this kernel may lack."""
        if head is None:
            return
        node, seen = self._memory.read_u64(head), set[int]()
        while node != head:
            if node in seen or len(seen) == _MAX_MODULES:
                raise CorruptKernelError("the list of modules has no end")
            seen.add(node)
            entry = self.read(node - self._types.offset(type, "list"), self._types.size(type))
            yield entry
            node = self.field(entry, type, "list.next")

    def name(self, data: bytes, type: str) -> str:
        return _text(self._slice(data, type, "name").partition(b"\0")[0])

    def module(self, module: bytes) -> Module:
        # Since 6.4 there is an array, which starts with the code.
        if self._types.has("module", "mem"):
            code = self._slice(module, "module", "mem")
            address, size = (self.field(code, "module_memory", part) for part in ("base", "size"))
        else:
            address = self.field(module, "module", "core_layout.base")
            size = self.field(module, "module", "core_layout.text_size")
        return Module(self.name(module, "module"), address, size, self._symbols(module))

    def _symbols(self, module: bytes) -> list[Symbol]:
        table = self.read(
            self.field(module, "module", "kallsyms"), self._types.size("mod_kallsyms")
        )
        count, entries_at, names_at, letters_at = (
            self.field(table, "mod_kallsyms", part)
            for part in ("num_symtab", "symtab", "strtab", "typetab")
        )
        entries = list(_ELF_SYMBOL.iter_unpack(self.read(entries_at, count * _ELF_SYMBOL.size)))
        last = max((name_at for name_at, _ in entries), default=0)
        names = self.read(names_at, last) + self._memory.read_string(names_at + last, _MAX_NAME)
        found = []
        for (name_at, address), letter in zip(entries, self.read(letters_at, count), strict=True):
            if name := names[name_at : name_at + _MAX_NAME].partition(b"\0")[0]:
                self._spend(len(name))
                found.append(Symbol(_text(name), address, chr(letter)))

        # /proc/kallsyms gives a capital to just what is exported to modules of any licence.
        start = self.field(module, "module", "syms")
        size = self.field(module, "module", "num_syms") * self._types.size("kernel_symbol")
        exports = {symbol.name for symbol in found if start <= symbol.address < start + size}
        return [
            Symbol(name, at, letter.upper() if _EXPORT_PREFIX + name in exports else letter.lower())
            for name, at, letter in found
        ]

    def _slice(self, data: bytes, name: str, path: str) -> bytes:
        member = self._types.member(name, path)
        return data[member.offset : member.offset + self._types.size(member.type)]

    def _spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise CorruptKernelError("the modules' symbols have no end")


def _text(name: bytes) -> str:
    return name.decode("ascii", "backslashreplace")

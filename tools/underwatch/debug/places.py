"""Addresses by the kernel's names. The kernel is looked for only once a name is used."""

import re
from typing import TYPE_CHECKING

from underwatch.errors import UnderwatchError
from underwatch.guest import Guest
from underwatch.memory import ADDRESS_LIMIT
from underwatch.paths import AnyPath
from underwatch.text import printable

if TYPE_CHECKING:
    from underwatch.linux import Kernel

Place = int | str
"""An address, a symbol of the kernel or of a module, or "symbol+offset"."""

_PLACE = re.compile(r"([A-Za-z_][\w.]*)(?:\+(0x[0-9a-fA-F]+|0|[1-9][0-9]*))?")


class Places:
    def __init__(self, guest: Guest, vmlinuz: AnyPath | None) -> None:
        self._guest, self._vmlinuz = guest, vmlinuz
        self._found: dict[str, Kernel] = {}

    def kernel(self) -> "Kernel":
        """Each boot has another slide."""
        if (boot := self._guest.info.boot) not in self._found:
            self._found = {boot: self._guest.kernel(self._vmlinuz)}
        return self._found[boot]

    def address(self, place: Place) -> int:
        if isinstance(place, str):
            if not (found := _PLACE.fullmatch(place)):
                raise UnderwatchError(f"{place!r} is no place: give an int, or SYMBOL[+OFFSET]")
            place = self._symbol(found[1]) + int(found[2] or "0", 0)
        if not 0 <= place < ADDRESS_LIMIT:
            raise UnderwatchError(f"{place:#x} is no 64-bit address: check it")
        return place

    def describe(self, address: int) -> str:
        if not (found := self.kernel().symbols.lookup(address)):
            return hex(address)
        symbol, offset = found
        return printable(symbol.name) + (f"+{offset:#x}" if offset else "")

    def _symbol(self, name: str) -> int:
        if (address := self.kernel().address_of(name)) is not None:
            return address
        raise UnderwatchError(f"the kernel and its modules have no symbol `{name}`: check the name")

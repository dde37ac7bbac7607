"""What a kernel's names stand for: its functions, globals and constants."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from underwatch.linux import Kernel
from underwatch.linux.btf import Btf, Kind, Type
from underwatch.linux.symbols import CODE_TYPES, KERNEL_MAP
from underwatch.linux.variables import Variable, variables
from underwatch.paths import AnyPath
from underwatch.probes.errors import ProbeError
from underwatch.text import suggest

if TYPE_CHECKING:
    from underwatch.linux.debug_info import DebugInfo


class Function(NamedTuple):
    address: int
    types: Btf
    prototype: Type | None


class Catalogue:
    def __init__(self, kernel: Kernel, debug_info: AnyPath | None = None) -> None:
        self.kernel = kernel
        self._debug_path = debug_info
        self._functions: dict[str, Function] = {}

    def function(self, name: str) -> Function:
        """In the kernel, or else in a module that is loaded now."""
        if name in self._functions:
            return self._functions[name]
        types, found = self.kernel.types, self._code_named(name)
        modules = [] if found else self.kernel.modules()
        for module in modules:
            if found := [
                s.address for s in module.symbols if s.name == name and s.type in CODE_TYPES
            ]:
                types = self.kernel.types_of(module.name)
                break
        if not found:
            names = [s.name for m in modules for s in m.symbols] + list(self.kernel.symbols.names)
            near = (other for other in names if other[:2] == name[:2] or other[-4:] == name[-4:])
            remedy = suggest(name, near, "it may be inlined, or in a module that is not loaded")
            raise ProbeError(f"the kernel has no function `{name}`: {remedy}")
        if len(found) > 1:
            places = ", ".join(map(hex, found))
            raise ProbeError(f"{len(found)} functions are called `{name}`: give one of {places}")
        stated = types.find(name, Kind.FUNCTION)
        function = Function(found[0], types, stated and types[stated.target])
        if not modules:
            self._functions[name] = function
        return function

    def _code_named(self, name: str) -> list[int]:
        symbols, at, found = self.kernel.symbols, -1, []
        for _ in range(symbols.names.count(name)):
            at = symbols.names.index(name, at + 1)
            if symbols.types[at] in CODE_TYPES and symbols.linked[at] >= KERNEL_MAP:
                found.append(symbols.linked[at] + symbols.slide)
        return found

    def address(self, name: str) -> int:
        if (address := self.kernel.address_of(name)) is not None:
            return address
        near = (other for other in self.kernel.symbols.names if other[:2] == name[:2])
        raise ProbeError(f"the kernel has no symbol `{name}`: {suggest(name, near)}")

    @property
    def linear(self) -> int:
        return self.kernel.linear

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """The globals whose types are known without DWARF."""
        known = variables(self.kernel.symbols, self.kernel.types)
        return {symbol.name: variable for symbol, variable in known.items()}

    @property
    def enumerators(self) -> dict[str, int]:
        return self.kernel.types.enumerators

    @cached_property
    def debug_info(self) -> "DebugInfo | None":
        """From the file that was given, or else from where Debian's package puts it."""
        from underwatch.linux.debug_info import DebugInfo, installed_debug_file

        if not (path := self._debug_path or installed_debug_file(self.kernel.release)):
            return None
        found = DebugInfo(path, self.kernel.slide)
        if found.build_id != self.kernel.build_id:
            raise ProbeError(
                f"{path} is not of the kernel that the guest runs: give the vmlinux of "
                f"linux-image-{self.kernel.release}-dbg"
            )
        return found

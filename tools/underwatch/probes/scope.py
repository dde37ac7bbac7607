"""The names that an expression may use."""

import errno
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from underwatch.linux.symbols import KERNEL_MAP
from underwatch.probes.catalogue import Catalogue
from underwatch.probes.errors import ProbeError
from underwatch.probes.sites import Site
from underwatch.probes.tables import Table
from underwatch.text import suggest

Definition = int | str | Table
"""A constant, an expression, or a table."""

_TASK = {
    "pid": "current.tgid",
    "tid": "current.pid",
    "uid": "current.real_cred.uid.val",
    "comm": "current.comm",
}
_ERRORS = {name: number for number, name in errno.errorcode.items()}
_ERRORS |= {"EOPNOTSUPP": errno.EOPNOTSUPP, "EAGAIN": errno.EAGAIN, "EDEADLK": errno.EDEADLK}


@dataclass
class Scope:
    catalogue: Catalogue
    site: Site
    definitions: Mapping[str, Definition] = field(default_factory=dict)
    registers: Mapping[str, int] | None = None
    """With `details`, those of a hit that the host looks at."""
    details: Sequence[int] = ()

    @property
    def cpu_base(self) -> str:
        """Where this CPU's variables are."""
        if self.site.is_code:
            return "regs.gs_base"
        return "(regs.kernel_gs_base if regs.cs & 3 else regs.gs_base)"

    def look_up(self, name: str) -> Definition:
        site, catalogue = self.site, self.catalogue
        for names in (self.definitions, site.shown, site.others):
            if name in names:
                return names[name]
        debug_info = (
            catalogue.debug_info if site.source == "instruction" and not site.is_entry else None
        )
        if debug_info and (local := debug_info.local(site.address, name, site.line)):
            return local
        if name == "current":
            has_own = "current_task" in catalogue.kernel.symbols
            hot = 'variable("pcpu_hot", "struct pcpu_hot").current_task'
            return 'variable("current_task", "struct task_struct *")' if has_own else hot
        for known in (_TASK, _ERRORS):
            if name in known:
                return known[name]
        if name in catalogue.kernel.symbols:
            return self._global(name)
        if name in catalogue.enumerators:
            return catalogue.enumerators[name]
        near = [*self.definitions, *site.shown, *_TASK, "current"]
        near += debug_info.names(site.address, site.line) if debug_info else []
        remedy = suggest(name, [*near, *_ERRORS], f"here there are {', '.join(near)}")
        raise ProbeError(f"there is no `{name}`: {remedy}")

    def _global(self, name: str) -> str:
        catalogue = self.catalogue
        if known := catalogue.variables.get(name):
            if known.length is None:
                return f'variable("{name}", {known.base}, {known.pointers})'
            return f'cast({known.base}, symbol("{name}"), {known.pointers + 1})'
        is_shared = catalogue.kernel.symbols[name] >= KERNEL_MAP
        debug_info = catalogue.debug_info if is_shared and self.site.is_code else None
        if debug_info and (found := debug_info.variable(name, self.site.address)):
            return found
        raise ProbeError(f'BTF has no type for `{name}`: write variable("{name}", "ITS TYPE")')

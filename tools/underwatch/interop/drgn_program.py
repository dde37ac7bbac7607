"""The live guest as a drgn Program."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from underwatch.extras import require
from underwatch.guest import Guest
from underwatch.interop.vmlinux import write_vmlinux
from underwatch.orders.errors import NotPresentError
from underwatch.paths import AnyPath

if TYPE_CHECKING:
    import drgn

_ADDRESS_SPACE = 2**64 - 1  # drgn takes a size in 64 bits.


def drgn_program(
    guest: Guest,
    *,
    vmlinuz: AnyPath | None = None,
    progress: Callable[[str], None] | None = None,
) -> "drgn.Program":
    """Good for this boot. Nothing is cached: walk lists inside `guest.paused()`."""
    require("drgn", extra="drgn")
    import drgn

    kernel, physical_memory = guest.kernel(vmlinuz, progress), guest.physical

    def read(address: int, count: int, offset: int, physical: bool) -> bytes:
        try:
            return (physical_memory if physical else kernel.memory).read(address, count)
        except NotPresentError as error:
            raise drgn.FaultError(
                error.outcome.replace("_", " "), error.address or address
            ) from None

    program = drgn.Program(drgn.Platform(drgn.Architecture.X86_64))
    program.add_memory_segment(0, _ADDRESS_SPACE, read, physical=True)
    program.set_linux_kernel_custom(kernel.vmcoreinfo(), True)
    # This one overrides drgn's own page walk, which would cost a round trip for each level.
    program.add_memory_segment(0, _ADDRESS_SPACE, read)
    with tempfile.TemporaryDirectory() as folder:
        write_vmlinux(kernel, path := Path(folder) / "vmlinux")
        program.load_debug_info([path])
    return program

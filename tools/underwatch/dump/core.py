"""The head of an ELF core: its segments, each CPU's registers, and VMCOREINFO."""

import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

from underwatch import elf
from underwatch.dump.formats import Layout
from underwatch.errors import UnderwatchError
from underwatch.guest import Info
from underwatch.linux import Kernel
from underwatch.linux.user_state import SAVED_REGISTERS
from underwatch.units import PAGE_SIZE

_NT_PRSTATUS = 1
_NT_UNDERWATCH = 0x55570001  # The low half is the note's version.
_MAX_VMCOREINFO = 4 * PAGE_SIZE

# struct elf_prstatus, with only pr_pid and pr_reg filled, and struct user_regs_struct.
_PRSTATUS = struct.Struct("<32xI76x27Q8x")
_USER_REGISTERS = (*SAVED_REGISTERS, "fs_base", "gs_base", "ds", "es", "fs", "gs")
_NO_SYSTEM_CALL = {"orig_rax": 2**64 - 1}


@dataclass(frozen=True)
class KernelFacts:
    """What a core says of the kernel."""

    release: str
    vmcoreinfo: bytes
    direct_map: int  # The virtual address of physical 0.
    text: int  # The virtual address of the image,
    image: range  # and its physical addresses.

    @classmethod
    def of(cls, kernel: Kernel) -> "KernelFacts":
        symbols, text = kernel.symbols, kernel.symbols["_text"]
        end = symbols["_end"] if "_end" in symbols else symbols["_etext"]
        size = (end - text + PAGE_SIZE - 1) // PAGE_SIZE * PAGE_SIZE
        image = range(kernel.text_physical, kernel.text_physical + size)
        return cls(
            kernel.release, kernel.vmcoreinfo()[:_MAX_VMCOREINFO], _direct_map(kernel), text, image
        )


def _direct_map(kernel: Kernel) -> int:
    if "page_offset_base" in kernel.symbols:
        base = kernel.memory.read_u64(kernel.symbols["page_offset_base"])
    else:
        base = 0xFF11_0000_0000_0000 if kernel.levels == 5 else 0xFFFF_8880_0000_0000
    # The variable is the guest's word. Its page tables must agree.
    if base + kernel.root < 2**64:
        found = kernel.memory.translate(base + kernel.root)
        if found.present and found.physical == kernel.root:
            return base
    raise UnderwatchError(f"the kernel does not map its RAM at {base:#x}, where it claims to")


def core_head(
    layout: Layout,
    registers: list[dict[str, int]],
    kernel: KernelFacts | None,
    origin: dict[str, object],
) -> bytes:
    """All that comes before the RAM. A CPU that has not started has no registers."""
    notes = b"".join(prstatus(cpu + 1, values) for cpu, values in enumerate(registers))
    if kernel:
        notes += elf.note("VMCOREINFO", 0, kernel.vmcoreinfo)
    # PRSTATUS has no place for CR3, without which an unknown guest's memory is hard to read.
    cpus = [{name: hex(value) for name, value in values.items()} for values in registers]
    notes += origin_note(origin | {"cpus": cpus})
    loads = list(_loads(layout, kernel))
    size = len(notes)
    note = elf.Segment(elf.PT_NOTE, 0, elf.header_size(len(loads) + 1), 0, 0, size, size, 4)
    head = elf.header(elf.ET_CORE, [note, *loads]) + notes
    assert len(head) <= layout.extents[0].offset
    return head


def origin_of(info: Info) -> dict[str, object]:
    wall = datetime.now(UTC).isoformat(timespec="seconds")
    return {"version": info.version, "machine": info.machine, "boot": info.boot, "wall": wall}


def origin_note(origin: dict[str, object]) -> bytes:
    return elf.note("UNDERWATCH", _NT_UNDERWATCH, json.dumps(origin).encode())


def prstatus(thread: int, registers: dict[str, int]) -> bytes:
    known = _NO_SYSTEM_CALL | registers
    values = (known.get(name, 0) for name in _USER_REGISTERS)
    return elf.note("CORE", _NT_PRSTATUS, _PRSTATUS.pack(thread, *values))


def _loads(layout: Layout, kernel: KernelFacts | None) -> Iterator[elf.Segment]:
    """The kernel's image has two virtual addresses, and so two segments over the same bytes.

    Volatility needs the segments in physical order, with none partly inside another.
    """
    image = kernel.image if kernel else range(0)
    for address, size, offset in layout.extents:
        cuts = [cut for cut in (image.start, image.stop) if address < cut < address + size]
        for start, stop in pairwise([address, *cuts, address + size]):
            aliases = [start + kernel.direct_map if kernel else start]
            if kernel and start in image:
                aliases.append(kernel.text + start - image.start)
            for virtual in aliases:
                place = (offset + start - address, virtual % 2**64, start)
                yield elf.Segment(
                    elf.PT_LOAD, elf.PF_RWX, *place, stop - start, stop - start, PAGE_SIZE
                )

"""Tells the `integrity` service what must not change in Linux, and what to do if it does."""

from collections.abc import Mapping

from underwatch.guest import Guest
from underwatch.linux.errors import KernelNotFoundError
from underwatch.probes import Probes
from underwatch.units import PAGE_SIZE

NAME = "integrity"
ACTIONS = ("alert", "block", "ignore")
CHANGES = {
    "text": ("change the kernel's code", "address"),
    "rodata": ("change the kernel's read-only data", "address"),
    "idt": ("change or replace the IDT", "address, old, new"),
    "msr": ("change an MSR for system calls", "msr=address, old, new"),
    "cr0": ("clear CR0.WP", "old, new"),
    "cr4": ("clear a protection in CR4", "old, new"),
}
KINDS = (*CHANGES, "modules")

# A module that has the kernel's memcpy do the work is on top of the stack, as its caller.
_WRITER = 'module=module_at(rip).name, caller=module_at(at("u64", regs.rsp)).name'
_READ_ONLY_IDT = 0xFFFF_FE00_0000_0000  # CPU_ENTRY_AREA_RO_IDT, where Linux points the IDTR.


def arm_integrity(guest: Guest, actions: Mapping[str, str]) -> None:
    """A kind of change that `actions` does not name is an alert."""
    with guest.probes(NAME) as probes:
        _check_booted(probes)
        with probes.replacing():
            for kind in KINDS:
                if (action := actions.get(kind, "alert")) != "ignore":
                    _add(probes, kind, action == "block")
        kernel = probes.kernel
        symbols, offset = kernel.symbols, kernel.symbols["_text"] - kernel.text_physical

        def pages(start: str, end: str) -> tuple[int, int]:
            first = symbols[start] & -PAGE_SIZE
            return first - offset, symbols[end] - first + PAGE_SIZE - 1 & -PAGE_SIZE

        patcher = kernel.memory.read_u64(symbols["poking_mm"])
        tables = kernel.memory.read_u64(patcher + kernel.types.offset("mm_struct", "pgd"))
        text, rodata = pages("_stext", "_etext"), pages("__start_rodata", "__end_rodata")
        guest.order(
            "arm_integrity",
            text=text[0],
            text_size=text[1],
            rodata=rodata[0],
            rodata_size=rodata[1],
            idt=symbols["idt_table"] - offset,
            offset=offset,
            idt_base=_READ_ONLY_IDT,
            patcher_root=kernel.memory.translate(tables).physical,
        )


def _check_booted(probes: Probes) -> None:
    """Until then the kernel still writes to what becomes read-only."""
    kernel = probes.kernel
    state = int.from_bytes(kernel.memory.read(kernel.symbols["system_state"], 4), "little")
    if state < dict(kernel.types["system_states"].enumerators)["SYSTEM_RUNNING"]:
        raise KernelNotFoundError("the kernel is still booting: let it finish")


def _add(probes: Probes, kind: str, blocks: bool) -> None:
    if kind == "modules":
        place, refusal, deed, show = "module_finalize", "-EPERM", "load a module", "module=me.name"
    else:
        place, refusal, (deed, show) = f"integrity:{kind}", "cancel", CHANGES[kind]
        show += f", rip, instruction=code(rip), {_WRITER}"
    probes.add(
        place,
        show=f'change=choice(0, "{kind}", ""), blocked=bool({blocks}), {show}',
        returns=refusal if blocks else None,
        alert=NAME,
        detail=f"{'refused' if blocks else 'saw an attempt'} to {deed}",
    )

"""What the kernel keeps of a process's user mode, for its core."""

import struct

from underwatch.linux.errors import CorruptKernelError
from underwatch.linux.kernel import Kernel
from underwatch.linux.targets import Process

# struct pt_regs, which is part of the ABI.
SAVED_REGISTERS = (
    *("r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx"),
    *("rsi", "rdi", "orig_rax", "rip", "cs", "rflags", "rsp", "ss"),
)
_FRAME = struct.Struct("<17QH6x2QH6x")
_STACK_PADDINGS = (0, 16)  # Above the frame: the second with CONFIG_X86_FRED.
_USER_SEGMENTS = ((0x33, 0x2B), (0x23, 0x2B))  # cs and ss, for 64 and 32 bits.
_USER_MODE = 3
_MAX_AUXV = 1024


def user_registers(kernel: Kernel, process: Process) -> dict[str, int] | None:
    """Its first thread's, in a paused guest. None if that thread has exited."""

    def field(path: str) -> int:
        return int.from_bytes(_member(kernel, process.address, "task_struct", path, 8), "little")

    if not field("mm"):
        return None
    if field("on_cpu"):
        cpu = field("thread_info.cpu" if kernel.types.has("thread_info", "cpu") else "cpu")
        if (live := kernel.guest.registers(cpu))["cs"] & _USER_MODE:
            return live
    top = field("stack") + _stack_size(kernel)
    for padding in _STACK_PADDINGS:
        frame = kernel.memory.read(top - padding - _FRAME.size, _FRAME.size)
        saved = dict(zip(SAVED_REGISTERS, _FRAME.unpack(frame), strict=True))
        if (saved["cs"], saved["ss"]) in _USER_SEGMENTS:
            return saved | {"fs_base": field("thread.fsbase"), "gs_base": field("thread.gsbase")}
    raise CorruptKernelError(f"the stack of process {process.pid} has no frame of user mode")


def auxiliary_vector(kernel: Kernel, process: Process) -> bytes:
    """It tells a debugger where a position-independent program was loaded."""
    return _member(kernel, process.mm, "mm_struct", "saved_auxv", _MAX_AUXV)


def _member(kernel: Kernel, address: int, name: str, path: str, limit: int) -> bytes:
    member = kernel.types.member(name, path)
    return kernel.memory.read(address + member.offset, min(kernel.types.size(member.type), limit))


def _stack_size(kernel: Kernel) -> int:
    symbols = kernel.symbols
    return (symbols.get("__end_init_stack") or symbols["__end_init_task"]) - symbols["init_stack"]

// The entries of the hypervisor's own exception handlers. They build a uw::TrapFrame.
#include "hv/x86/assembly.inc"

.set VECTORS_WITH_ERROR_CODE, (1 << 8) | (0x1f << 10) | (1 << 17) | (1 << 21) | (3 << 29)
.set INTERRUPTS_FLAG, 1 << 9

    .balign 16
FUNCTION trap_entries
    .set vector, 0
    .rept 32
    .balign 16
    .if ((VECTORS_WITH_ERROR_CODE >> vector) & 1) == 0
    push 0
    .endif
    push vector
    jmp 1f
    .set vector, vector + 1
    .endr

1:  PUSH_REGISTERS
    cld
    push rax // Aligns the stack.
    call handle_trap
    pop rax
    POP_REGISTERS
    add rsp, 2 * 8
    iretq
END trap_entries

FUNCTION ignored_interrupt
    and qword ptr [rsp + 16], ~INTERRUPTS_FLAG // Or the next would follow at once.
    iretq
END ignored_interrupt

FUNCTION unblock_nmis
    pop rdx
    mov rcx, rsp
    mov eax, ss
    push rax
    push rcx
    pushfq
    mov eax, cs
    push rax
    push rdx
    iretq
END unblock_nmis

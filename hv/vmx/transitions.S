// Into the guest and back. See instructions.hpp.
#include "hv/x86/assembly.inc"

.set VMCS_HOST_RSP, 0x6c14

.macro LOAD_GUEST
    EACH_REGISTER LOAD_FROM_RDI
    mov rdi, [rdi + RDI_OFFSET]
.endm

FUNCTION launch_guest
    .irp register, rbp, rbx, r12, r13, r14, r15
    push \register
    .endr
    LOAD_GUEST
    vmlaunch
    .irp register, r15, r14, r13, r12, rbx, rbp
    pop \register
    .endr
    ret
END launch_guest

// The guest has run nothing, so the registers need no saving.
FUNCTION first_exit
    xor ebp, ebp // Ends backtraces.
    mov rdi, [rsp]
    call finish_launch
END first_exit

// Keeps only RBP and RSP.
FUNCTION resume_clobbering_all
    push rbp
    push rsi
    push rdi
    mov eax, VMCS_HOST_RSP
    vmwrite rax, rsp
    LOAD_GUEST
    vmresume
.Lfailed:
    mov rbp, [rsp + 16]
    and rsp, -16
    call resume_failed
END resume_clobbering_all

// The stack has the registers' place, the vCPU, and the RBP of `resume_clobbering_all`'s caller.
FUNCTION later_exit
    push rdi
    mov rdi, [rsp + 8]
    EACH_SCRATCH_REGISTER STORE_AT_RDI
    mov rdi, [rsp + 16]
    call answer_at_once
    mov rdi, [rsp + 8]
    test al, al
    jz 1f
    EACH_SCRATCH_REGISTER LOAD_FROM_RDI
    pop rdi
    vmresume
    jmp .Lfailed

1:  EACH_KEPT_REGISTER STORE_AT_RDI
    pop qword ptr [rdi + RDI_OFFSET]
    add rsp, 16
    pop rbp
    ret
END later_exit

// Into the guest and back. See instructions.hpp.
#include "hv/x86/assembly.inc"

FUNCTION run_guest
    .irp register, rbp, rbx, r12, r13, r14, r15, rdx, rdi, rsi
    push \register
    .endr
    EACH_REGISTER LOAD_FROM_RDI
    mov rdi, [rdi + RDI_OFFSET]
    pop rax
    vmload rax
    vmrun rax
    vmsave rax
    push rdi
    mov rdi, [rsp + 8]
    EACH_REGISTER STORE_AT_RDI
    pop qword ptr [rdi + RDI_OFFSET]
    pop rdi
    pop rax
    vmload rax
    .irp register, r15, r14, r13, r12, rbx, rbp
    pop \register
    .endr
    ret
END run_guest

FUNCTION become_host
    mov cr3, rdi
    mov rsp, rdx
    xor ebp, ebp // Ends backtraces.
    .irp register, ss, ds, es
    mov \register, ebp
    .endr
    lea rax, [rip + 1f]
    push rsi
    push rax
    retfq
1:  stgi
    call rcx
END become_host

FUNCTION parking_loop
    hlt
    jmp parking_loop
END parking_loop

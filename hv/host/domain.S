// Into ring 3 and back. See domain.cpp.
#include "hv/x86/assembly.inc"

FUNCTION enter_domain
    .irp register, rbp, rbx, r12, r13, r14, r15, rax // The last aligns the stack.
    push \register
    .endr
    push rdx
    push rsi
    mov [rcx], rsp
    .irp place, 4, 3, 2, 1, 0
    push qword ptr [rdi + 8 * \place]
    .endr
    .irp register, eax, ecx, edx, ebx, ebp, esi, edi, r8d, r9d, r10d, r11d, r12d, r13d, r14d, r15d
    xor \register, \register
    .endr
    iretq
END enter_domain

FUNCTION leave_domain
    .irp register, rax, r15, r14, r13, r12, rbx, rbp
    pop \register
    .endr
    ret
END leave_domain

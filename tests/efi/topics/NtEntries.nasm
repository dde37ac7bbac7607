; The ways between the halves and the rings. See Nt.h.
    DEFAULT REL
    SECTION .data

mKernelCr3: dq 0
mKernelRsp: dq 0

    SECTION .text

global CallInUpperHalf, EnterUser, gNtSystemCall, gNtPageFault, gNtProgram, gNtProgramEnd

KERNEL_DATA equ 0x10
USER_CODE equ 0x1b
USER_DATA equ 0x23
FLAG_ALWAYS_SET equ 2
VECTOR_SYSTEM_CALL equ 0x2e

; The work is a System V function, which need not keep RSI and RDI.
CallInUpperHalf:
    push rbx
    push rsi
    push rdi
    mov rbx, rdx
    add rsp, rbx
    add rcx, rbx
    call rcx
    sub rsp, rbx
    pop rdi
    pop rsi
    pop rbx
    ret

; A Cr3 of 0 means that the process has one root. User code changes no register.
EnterUser:
    mov [mKernelRsp], rsp
    mov [mKernelCr3], r9
    push USER_DATA
    push 0
    push FLAG_ALWAYS_SET
    push USER_CODE
    push rcx
    test r8, r8
    jz .Loaded
    mov cr3, r8
.Loaded:
    iretq

gNtPageFault:
    mov rax, cr2
    jmp LeaveUser

gNtSystemCall:
    xor eax, eax
LeaveUser:
    mov rcx, [mKernelCr3]
    jrcxz .Loaded
    mov cr3, rcx
.Loaded:
    mov ecx, KERNEL_DATA
    mov ss, ecx
    mov rsp, [mKernelRsp]
    ret

gNtProgram:
    inc qword [rdx]
    int VECTOR_SYSTEM_CALL
gNtProgramEnd:

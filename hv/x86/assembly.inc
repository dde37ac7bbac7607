// What every assembly file starts with.
    .intel_syntax noprefix
    .section .note.GNU-stack, "", @progbits
    .text

.macro FUNCTION name
    .globl \name
    .hidden \name
    .type \name, @function
\name:
.endm

.macro END name
    .size \name, . - \name
.endm

// Applies `operation REGISTER, OFFSET` to those members of x86::Registers that are not `_`.
.macro EACH_OF operation, registers:vararg
    .set place, 0
    .irp register, \registers
    .ifnc \register, _
    \operation \register, place
    .endif
    .set place, place + 8
    .endr
.endm

// Those that a function may change, but for RDI; and RBX, which CPUID fills.
.macro EACH_SCRATCH_REGISTER operation
    EACH_OF \operation, rax, rcx, rdx, rbx, _, _, rsi, _, r8, r9, r10, r11
.endm

.macro EACH_KEPT_REGISTER operation
    EACH_OF \operation, _, _, _, _, _, rbp, _, _, _, _, _, _, r12, r13, r14, r15
.endm

// All but RSP and RDI.
.macro EACH_REGISTER operation
    EACH_SCRATCH_REGISTER \operation
    EACH_KEPT_REGISTER \operation
.endm

.set RSP_OFFSET, 4 * 8
.set RDI_OFFSET, 7 * 8
.set REGISTERS_SIZE, 16 * 8

.macro LOAD_FROM_RDI register, place
    mov \register, [rdi + \place]
.endm

.macro STORE_AT_RDI register, place
    mov [rdi + \place], \register
.endm

// Pushes an x86::Registers, whose RSP the caller must fill in, and points RDI at it.
.macro PUSH_REGISTERS
    sub rsp, REGISTERS_SIZE
    mov [rsp + RDI_OFFSET], rdi
    mov rdi, rsp
    EACH_REGISTER STORE_AT_RDI
.endm

.macro POP_REGISTERS
    mov rdi, rsp
    EACH_REGISTER LOAD_FROM_RDI
    mov rdi, [rdi + RDI_OFFSET]
    add rsp, REGISTERS_SIZE
.endm

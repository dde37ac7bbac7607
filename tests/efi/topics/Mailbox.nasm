; Waits for the host, with a value of the caller's choice in each general register. See Rollback.c.
    DEFAULT REL
    SECTION .text

extern gMailbox
global AwaitOrder

%define GENERAL rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
%define PRESERVED rbx, rbp, r12, r13, r14, r15, rdi
WORDS equ 16
FLAG_DIRECTION equ 1 << 10
FLAG_ALIGNMENT_CHECK equ 1 << 18

%macro FORWARDS 2-*
  %define %%Instruction %1
  %rep %0 - 1
    %rotate 1
    %%Instruction %1
  %endrep
%endmacro

%macro BACKWARDS 2-*
  %define %%Instruction %1
  %rep %0 - 1
    %rotate -1
    %%Instruction %1
  %endrep
%endmacro

; RDI points at the values, and gets them back as they are afterwards. The flags come last.
AwaitOrder:
    pushfq
    FORWARDS push, PRESERVED
    sub rsp, WORDS * 8
    mov rsi, rdi
    mov rdi, rsp
    mov ecx, WORDS
    rep movsq
    FORWARDS pop, GENERAL
    popfq
.Wait:
    pause
    cmp qword [gMailbox], 0
    je .Wait
    pushfq
    and qword [rsp], FLAG_DIRECTION | FLAG_ALIGNMENT_CHECK
    BACKWARDS push, GENERAL
    FORWARDS not, GENERAL ; So that none keeps its value by chance.
    cld
    mov rsi, rsp
    mov rdi, [rsp + WORDS * 8]
    mov ecx, WORDS
    rep movsq
    add rsp, WORDS * 8
    BACKWARDS pop, PRESERVED
    popfq
    ret

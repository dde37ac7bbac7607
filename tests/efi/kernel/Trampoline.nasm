; The other CPU's way from a start-up IPI to OtherCpuMain. See OtherCpu.c.
    DEFAULT REL
    SECTION .text

extern OtherCpuMain, gOtherStack
global gTrampoline, gLongModeEntry

; Places in the low page.
GDT_POINTER equ 0x800
ROOT equ GDT_POINTER + 10
MODE equ ROOT + 4
ENTRY equ MODE + 4
STATE_END equ 0x1000

EFER equ 0xc0000080
EFER_LONG_MODE equ 1 << 8
CR0_PAGED equ 0x80000031

%macro PUSH_EACH 1-*
  %rep %0
    mov eax, %1
    push eax
    %rotate 1
  %endrep
%endmacro

    BITS 16
gTrampoline:
    mov sp, cs
    mov ss, sp
    mov sp, STATE_END
    pushad
    pushfd
    push cs
    push ds
    PUSH_EACH cr0, cr2, cr3, cr4, dr0, dr6, dr7
    mov ecx, EFER
    rdmsr
    push eax

    ; CR4 comes first: QEMU botches an exit while long mode is enabled and PAE is not.
    mov ebx, [cs:MODE]
    mov cr4, ebx
    or eax, EFER_LONG_MODE
    wrmsr
    o32 lgdt [cs:GDT_POINTER]
    mov eax, [cs:ROOT]
    mov cr3, eax
    mov eax, CR0_PAGED
    mov cr0, eax
    jmp dword far [cs:ENTRY]

    BITS 64
gLongModeEntry:
    mov rsp, [gOtherStack]
    call OtherCpuMain

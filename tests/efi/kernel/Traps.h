/** @file
  Runs instructions that may trap, and tells what happened.
**/
#pragma once

#include <Library/BaseLib.h>

#define KERNEL_CODE 0x08
#define KERNEL_DATA 0x10
#define USER_CODE 0x1b
#define USER_DATA 0x23
#define TASK_SELECTOR 0x28
#define AVAILABLE_TASK 0x89ULL

#define VECTOR_SOFTWARE 0x30
#define VECTOR_LEAVE_USER 0x31 // Ends a TRY as if nothing had trapped.
#define VECTOR_APIC 0x40

enum { BOOT_CPU, OTHER_CPU, CPUS };

typedef struct {
    BOOLEAN Taken;
    UINT64 Vector, ErrorCode, Rip, Flags, Cr2, Dr6;
} TRAP;

typedef struct {
    UINT64 Rax, Rbx, Rcx, Rdx, Rsi, Rdi;
    TRAP Trap;
    UINT64 Here;
} RESULT;

/// GS points at this. TRY knows the places of the first two members.
typedef struct {
    UINT64 RecoveryRip;
    UINT64 RecoveryRsp;
    TRAP Trap;
    volatile UINT64 Nmis;
    VOID (*volatile OnNmi)(VOID);
    VOID (*volatile OnInterrupt)(IN UINTN Cpu, IN UINT8 Vector); // It must end the interrupt.
} CPU;

extern CPU gCpus[CPUS];
extern IA32_DESCRIPTOR gGdt;

#pragma pack(1)
typedef struct {
    UINT32 Reserved;
    UINT64 KernelStack;
    UINT64 Unused[3];
    volatile UINT64 FixedStack; // The first of the interrupt stack table.
    UINT64 Rest[8];
    UINT32 PortMap;
} TASK_STATE;
#pragma pack()

extern TASK_STATE gTask; // The boot CPU's.

VOID StartTraps(IN UINTN Cpu);
VOID EFIAPI LoadSegments(IN UINTN Code, IN UINTN Data); // It empties FS and GS.
UINT64 SystemDescriptor(IN CONST VOID* Table, IN UINT16 Size, IN UINT64 Type); // Its lower half.
VOID SetGate(IN UINTN Vector, IN UINT64 Handler, IN UINT16 Selector, IN BOOLEAN OnFixedStack);
UINT64 HandlerOf(IN UINTN Vector);
TRAP TakeTrap(VOID);

#define TEXT_OF(Number) #Number
#define TEXT(Number) TEXT_OF(Number)

/// Runs assembly code, given initial registers such as `.Rax = 1`, until its end or the first trap,
/// interrupt or NMI. The trap should point at the code's start, or at HERE if the code has that.
#define TRY(Code, ...)                                                                             \
    ({                                                                                             \
        RESULT Run = {__VA_ARGS__};                                                                \
        __asm__ volatile("lea r8, [rip + 9f]; mov gs:[8], rsp; mov gs:[0], r8;" HERE Code          \
                         "; 9: mov qword ptr gs:[0], 0; lea r8, [rip + 8b]; mov %6, r8"            \
                         : "+a"(Run.Rax), "+b"(Run.Rbx), "+c"(Run.Rcx), "+d"(Run.Rdx),             \
                           "+S"(Run.Rsi), "+D"(Run.Rdi), "=r"(Run.Here)                            \
                         :                                                                         \
                         : "r8", "cc", "memory");                                                  \
        Run.Trap = TakeTrap();                                                                     \
        Run;                                                                                       \
    })

#define HERE "8: "
#define PAIR(Value) .Rax = (UINT32)(Value), .Rdx = (UINT64)(Value) >> 32
#define SET_TRAP_FLAG "pushfq; bts qword ptr [rsp], 8; popfq;"
#define SET_ALIGNMENT_CHECK "pushfq; bts qword ptr [rsp], 18; popfq;"

// clang-format off
#define LEAVE_USER "; int " TEXT(VECTOR_LEAVE_USER)

/// Runs the code in ring 3, at its address in USER_ALIAS. A space must be loaded.
#define AS_USER(Code)                                                                              \
    "mov r8, rsp; bts r8, 40; push " TEXT(USER_DATA) "; push r8; pushfq; push " TEXT(USER_CODE)    \
    "; lea r8, [rip + 7f]; bts r8, 40; push r8; iretq; 7:" HERE Code LEAVE_USER
// clang-format on

RESULT TryReadMsr(IN UINT64 Msr);
RESULT TryWriteMsr(IN UINT64 Msr, IN UINT64 Value);
RESULT TryMark(IN UINT64 Address, IN UINT64 Size);

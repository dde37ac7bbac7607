#include "Kernel.h"

#include "../../../hv/hypercall.h"

#define VECTORS 256
#define TRAP_ENTRY_SIZE 16
#define USER_INTERRUPT_GATE 0xee
#define EXCEPTIONS 32

/// As Entries.nasm leaves it.
typedef struct {
    UINT64 Vector, ErrorCode, Rip, Cs, Flags, Rsp, Ss;
} FRAME;

extern CONST UINT8 gTrapEntries[] __attribute__((visibility("hidden")));

STATIC UINT64 mDescriptors[TASK_SELECTOR / sizeof(UINT64) + 2] = {
    [KERNEL_CODE / sizeof(UINT64)] = 0x00af9b000000ffff,
    [KERNEL_DATA / sizeof(UINT64)] = 0x00cf93000000ffff,
    [USER_CODE / sizeof(UINT64)] = 0x00affb000000ffff,
    [USER_DATA / sizeof(UINT64)] = 0x00cff3000000ffff,
};
STATIC IA32_IDT_GATE_DESCRIPTOR mGates[VECTORS];

CPU gCpus[CPUS];
IA32_DESCRIPTOR gGdt;
TASK_STATE gTask;

STATIC CPU* ThisCpu(VOID) {
    return (CPU*)(AsmReadMsr64(MSR_IA32_GS_BASE) & ~KERNEL_ALIAS);
}

UINT64 HandlerOf(IN UINTN Vector) {
    return (UINT64)&gTrapEntries[Vector * TRAP_ENTRY_SIZE];
}

VOID SetGate(IN UINTN Vector, IN UINT64 Handler, IN UINT16 Selector, IN BOOLEAN OnFixedStack) {
    mGates[Vector] = (IA32_IDT_GATE_DESCRIPTOR){.Bits = {.OffsetLow = (UINT16)Handler,
                                                         .OffsetHigh = (UINT16)(Handler >> 16),
                                                         .OffsetUpper = Handler >> 32,
                                                         .Selector = Selector,
                                                         .Reserved_0 = OnFixedStack,
                                                         .GateType = USER_INTERRUPT_GATE}};
}

UINT64 SystemDescriptor(IN CONST VOID* Table, IN UINT16 Size, IN UINT64 Type) {
    CONST UINT64 Base = (UINT64)Table; // Below 4 GiB, like the whole program.
    return (Size - 1) | (Base & 0xffffff) << 16 | Type << 40 | Base >> 24 << 56;
}

STATIC VOID BuildTables(VOID) {
    for (UINTN Vector = 0; Vector < VECTORS; Vector++) {
        SetGate(Vector, HandlerOf(Vector), KERNEL_CODE, FALSE);
    }
    gTask = (TASK_STATE){.KernelStack = NewStack(), .PortMap = MAX_UINT32};
    mDescriptors[TASK_SELECTOR / sizeof(UINT64)] =
        SystemDescriptor(&gTask, sizeof gTask, AVAILABLE_TASK);
    gGdt = (IA32_DESCRIPTOR){sizeof mDescriptors - 1, (UINTN)mDescriptors};
}

VOID StartTraps(IN UINTN Cpu) {
    if (Cpu == BOOT_CPU) {
        BuildTables();
    }
    AsmWriteGdtr(&gGdt);
    AsmWriteIdtr(&(IA32_DESCRIPTOR){sizeof mGates - 1, (UINTN)mGates});
    LoadSegments(KERNEL_CODE, KERNEL_DATA);
    gCpus[Cpu].RecoveryRip = 0;
    AsmWriteMsr64(MSR_IA32_GS_BASE, (UINT64)&gCpus[Cpu]);
    if (Cpu == BOOT_CPU) {
        AsmWriteTr(TASK_SELECTOR);
    }
}

STATIC VOID Record(IN CONST FRAME* Frame, OUT TRAP* Trap) {
    *Trap = (TRAP){Frame->Vector != VECTOR_LEAVE_USER,
                   Frame->Vector,
                   Frame->ErrorCode,
                   Frame->Rip,
                   Frame->Flags,
                   AsmReadCr2(),
                   AsmReadDr6()};
    AsmWriteDr6(DR6_AT_RESET);
    AsmWriteDr7(DR7_AT_RESET);
}

VOID HandleTrap(IN OUT FRAME* Frame) {
    CPU* Cpu = ThisCpu();
    if (Frame->Vector >= EXCEPTIONS && Cpu->OnInterrupt != NULL) {
        Cpu->OnInterrupt(Cpu - gCpus, Frame->Vector);
        return;
    }
    if (Frame->Vector == VECTOR_APIC) {
        WriteApic(XAPIC_EOI_OFFSET, 0);
    } else if (Frame->Vector == EXCEPT_X64_NMI) {
        Cpu->Nmis++;
        if (Cpu->OnNmi != NULL) {
            Cpu->OnNmi();
        }
    }
    if (Cpu->RecoveryRip != 0) {
        Record(Frame, &Cpu->Trap);
        *Frame = (FRAME){.Rip = Cpu->RecoveryRip,
                         .Cs = KERNEL_CODE,
                         .Flags = FLAG_ALWAYS_SET,
                         .Rsp = Cpu->RecoveryRsp,
                         .Ss = KERNEL_DATA};
        Cpu->RecoveryRip = 0; // A second trap is one too many.
    } else if (Frame->Vector != EXCEPT_X64_NMI) {
        Report("crash vector %lu, error 0x%lx, at HandleTrap + %ld", Frame->Vector,
               Frame->ErrorCode, Frame->Rip - (UINT64)HandleTrap);
        PowerOff();
    }
}

TRAP TakeTrap(VOID) {
    CONST TRAP Trap = ThisCpu()->Trap;
    ThisCpu()->Trap = (TRAP){0};
    return Trap;
}

RESULT TryReadMsr(IN UINT64 Msr) {
    return TRY("rdmsr", .Rcx = Msr, .Rax = MAX_UINT64, .Rdx = MAX_UINT64);
}

RESULT TryWriteMsr(IN UINT64 Msr, IN UINT64 Value) {
    return TRY("wrmsr", .Rcx = Msr, PAIR(Value));
}

RESULT TryMark(IN UINT64 Address, IN UINT64 Size) {
    return TRY("vmcall", .Rax = UW_CALL_MARK, .Rdi = Address, .Rsi = Size);
}

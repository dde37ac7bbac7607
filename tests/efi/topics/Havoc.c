/** @file
  A kernel that does things at random, from the seed that is its argument. It leaves out only what
  ends a bare machine too: a reset, a power-off, an SMI, and losing its own code or tables.

  The host starts each round by raising the count at `havoc.rounds`, and all ones end the topic.
**/
#include "Topics.h"

#include "../../../hv/hypercall.h"
#include "Pci.h"

#define DEEDS_A_ROUND 1000
#define ROOTS 8
#define SCRATCH_PAGES 4
#define MOST_MSRS 2048
#define FUNCTIONS_A_BUS 256
#define PIIX_IRQ_ROUTES 0x80000860
#define APIC_REGISTERS 0x40
#define APIC_DESTINATION_FORMAT 0xe0
#define DELIVERY_MODE (BIT8 | BIT9 | BIT10)
#define FIRST_WITH_DELIVERY_MODE 0x2f0
#define ANY_OF(Array) ((Array)[Below(ARRAY_SIZE(Array))])

typedef struct {
    UINT32 First;
    UINT32 Count;
} SPAN;

STATIC CONST SPAN mMsrSpans[] = {
    {0, 0x1000}, {0x40000000, 0x200}, {0xc0000000, 0x200}, {0xc0010000, 0x300}};

STATIC UINT64 mState;
STATIC UINT64 mHypervisor;
STATIC UINT64 mHypervisorSize;
STATIC UINT64* mScratch;
STATIC UINT64 mRoots[ROOTS];
STATIC UINT32 mMsrs[MOST_MSRS];
STATIC UINTN mMsrCount;
STATIC UINT32 mFunctions[FUNCTIONS_A_BUS];
STATIC UINTN mFunctionCount;
STATIC UINT64 mApicBase;
STATIC UINT16 mBusMaster;
STATIC BOOLEAN mIsAmd;
STATIC volatile UINT64 mRounds;

/// SplitMix64.
STATIC UINT64 Random(VOID) {
    UINT64 Bits = mState += 0x9e3779b97f4a7c15;
    Bits = (Bits ^ Bits >> 30) * 0xbf58476d1ce4e5b9;
    Bits = (Bits ^ Bits >> 27) * 0x94d049bb133111eb;
    return Bits ^ Bits >> 31;
}

STATIC UINT64 Below(IN UINT64 Limit) {
    return Random() % Limit;
}

STATIC UINT32 Within(IN SPAN Span) {
    return Span.First + (UINT32)Below(Span.Count);
}

STATIC UINT64 AnyPage(VOID) {
    CONST UINT64 Pages[] = {mHypervisor + EFI_PAGES_TO_SIZE(Below(16)),
                            mHypervisor + (Below(mHypervisorSize) & ENTRY_FRAME),
                            (UINT64)mScratch + EFI_PAGES_TO_SIZE(Below(SCRATCH_PAGES)), UNMAPPED,
                            ADDRESS_LIMIT - EFI_PAGE_SIZE};
    return ANY_OF(Pages);
}

/// Mostly what lies at an edge, or points somewhere.
STATIC UINT64 AnyValue(VOID) {
    CONST UINT64 Values[] = {0,
                             MAX_UINT64,
                             Below(SIZE_1KB),
                             1ULL << Below(64),
                             (1ULL << Below(64)) - 1,
                             Random(),
                             AnyPage(),
                             AnyPage() | Below(EFI_PAGE_SIZE)};
    return ANY_OF(Values);
}

STATIC UINT64 Spoiled(IN UINT64 Value) {
    return Below(4) == 0 ? AnyValue() : Value ^ 1ULL << Below(64) ^ Below(2) << Below(24);
}

STATIC BOOLEAN IsApicMsr(IN UINT32 Msr) {
    return Msr >= X2APIC_MSR_BASE_ADDRESS && Msr < X2APIC_MSR_BASE_ADDRESS + APIC_REGISTERS;
}

STATIC VOID UseMsr(VOID) {
    CONST UINT32 Choices[] = {mMsrs[Below(mMsrCount)], mMsrs[Below(mMsrCount)],
                              Within(ANY_OF(mMsrSpans)), (UINT32)Random()};
    CONST UINT32 Msr = ANY_OF(Choices);
    CONST RESULT Old = TryReadMsr(Msr);
    CONST UINT64 Value = Spoiled(Old.Rdx << 32 | (UINT32)Old.Rax);
    if (!IsApicMsr(Msr)) {
        TRY("wrmsr; mov eax, esi; mov edx, edi; wrmsr", .Rcx = Msr, PAIR(Value), .Rsi = Old.Rax,
            .Rdi = Old.Rdx);
    }
}

/// QEMU, which is the AMD machine, lets these bits change where a processor faults.
STATIC UINT64 SpoiledBut(IN UINT64 Value, IN UINT64 Unchecked) {
    CONST UINT64 Kept = mIsAmd ? Unchecked : 0;
    return (Spoiled(Value) & ~Kept) | (Value & Kept);
}

STATIC VOID UseControlRegister(VOID) {
    CONST UINT64 Cr0 = SpoiledBut(AsmReadCr0(), BIT0 | ~(CR0_NOT_WRITE_THROUGH - 1ULL));
    CONST UINT64 Cr4 = SpoiledBut(AsmReadCr4(), CR4_PAE | CR4_FIVE_LEVELS);
    TRY("mov cr0, rax; mov cr0, rbx", .Rax = Cr0, .Rbx = AsmReadCr0());
    TRY("mov cr4, rax; cpuid; mov cr4, rsi", .Rax = Cr4, .Rsi = AsmReadCr4());
    TRY("mov cr8, rax", .Rax = AnyValue());
    TRY("lmsw ax; clts; lmsw bx", .Rax = Random(), .Rbx = AsmReadCr0());
    CONST UINT64 Features = Spoiled(Below(SIZE_1KB) | 1);
    TRY("xsetbv", .Rcx = Below(8) == 0 ? AnyValue() : 0, PAIR(Features));
}

/// The entries that map the program itself stay.
STATIC VOID UseRoot(VOID) {
    UINT64* Root = (UINT64*)ANY_OF(mRoots);
    CONST UINT64 Slot = 2 + Below(4) + Below(2) * (TABLE_ENTRIES - 6);
    Root[Slot] = Below(2) * ((Below(2) == 0 ? AnyPage() : ANY_OF(mRoots)) | Below(256));
    CONST UINT64 Extra = Below(8) == 0 ? 1ULL << (52 + Below(12)) : Below(EFI_PAGE_SIZE);
    CONST INT64 Address = (INT64)((Slot * SIZE_512GB + Below(SIZE_2MB)) << 16) >> 16;
    TRY("mov cr3, rax; mov bl, [rsi]", .Rax = (UINT64)Root | Extra, .Rsi = Address);
    TryMark(Address, Below(UW_MAX_MARK_SIZE));
    TRY("invpcid rax, [rsi]", .Rax = Below(5), .Rsi = AnyPage());
}

STATIC VOID UseInstruction(VOID) {
    mScratch[Below((UINT64)SCRATCH_PAGES * TABLE_ENTRIES)] = AnyValue();
    CONST UINT64 Sizes[] = {AnyValue(), Below(SIZE_1KB) * sizeof(struct UwProcess)};
    TRY("vmcall", .Rax = Below(8) == 0 ? AnyValue() : UW_CALL_MARK + Below(3), .Rdi = AnyValue(),
        .Rsi = ANY_OF(Sizes));
    TRY("cpuid", .Rax = Below(4) << 30 | Below(0x50), .Rcx = AnyValue());
    TRY("lock xadd [rdi], rax", .Rax = Random(), .Rdi = mHypervisor + Below(mHypervisorSize));
}

STATIC VOID TryOut(IN UINT16 Port, IN UINT32 Value, IN UINT64 Size) {
    if (Size == sizeof(UINT8)) {
        TRY("out dx, al", .Rax = Value, .Rdx = Port);
    } else if (Size == sizeof(UINT16)) {
        TRY("out dx, ax", .Rax = Value, .Rdx = Port);
    } else {
        TRY("out dx, eax", .Rax = Value, .Rdx = Port);
    }
}

/// It writes to the ports that the hypervisor traps, and to some that no device has.
STATIC VOID UsePort(VOID) {
    CONST SPAN Spans[] = {
        {LINK_PORT, UART_PORTS}, {PM_TIMER_PORT, sizeof(UINT32)}, {0x6000, SIZE_4KB}};
    CONST UINT16 Port = Within(ANY_OF(Spans));
    TryOut(Port, AnyValue(), 1 << Below(3));
    TRY("in al, dx; in ax, dx; in eax, dx", .Rdx = Port);
    TRY("rep insw", .Rdx = Port, .Rdi = AnyPage() + EFI_PAGE_SIZE - 9 * Below(2) - 16,
        .Rcx = Below(8));
    TRY("rep outsd", .Rdx = Port, .Rsi = AnyValue(), .Rcx = Below(8));

    TryOut(RESET_PORT, Random() & ~BIT2, sizeof(UINT8));
    TryOut(SYSTEM_CONTROL_PORT, (Random() & ~SYSTEM_FAST_RESET) | BIT1, sizeof(UINT8));
    TryOut(PM1_CONTROL_PORT, Random() & ~PM1_POWER_OFF & ~BIT2, sizeof(UINT16));
}

/// A read by DMA from the boot disk, with some of it spoiled.
STATIC VOID UseDisk(VOID) {
    enum { TASK_FILE = 0x1f0, CONTROL = 0x3f6, RESET = BIT2, READ_DMA = 0xc8, START_READ = 9 };
    if (mBusMaster == 0) {
        return;
    }
    mScratch[0] = (UINT32)AnyPage() | Below(2) << 63 | (Below(4) * 512) << 32;
    CONST UINT8 Registers[] = {0, 0, 1 + Below(3), Random(), 0, 0, 0xe0, READ_DMA};
    IoWrite32(mBusMaster + IDE_TABLE_REGISTER, Below(4) == 0 ? AnyPage() : (UINTN)mScratch);
    for (UINTN Index = 1; Index < ARRAY_SIZE(Registers); Index++) {
        TryOut(TASK_FILE + Index, Below(16) == 0 ? Random() : Registers[Index], sizeof(UINT8));
    }
    TryOut(mBusMaster, START_READ, sizeof(UINT8));
    TryOut(mBusMaster + Below(IDE_BAR_SIZE), AnyValue(), 1 << Below(3));
    Spin(Below(MILLISECOND / 10));
    TryOut(mBusMaster, 0, sizeof(UINT8));
    TryOut(CONTROL, RESET, sizeof(UINT8));
    TryOut(CONTROL, 0, sizeof(UINT8));
}

STATIC VOID UseApic(VOID) {
    CONST UINT32 Offset = Below(APIC_REGISTERS) * 16;
    UINT32 Value = AnyValue();
    if (Offset >= FIRST_WITH_DELIVERY_MODE) {
        CONST BOOLEAN IsNmi = Offset == XAPIC_ICR_LOW_OFFSET && Below(2) == 0;
        Value = (Value & ~DELIVERY_MODE) | (IsNmi ? IPI_NMI : 0);
    }
    if (Offset == APIC_DESTINATION_FORMAT) {
        Value = MAX_UINT32 >> 4 * Below(2); // Bochs dies of any other.
    }
    if (mIsAmd && Offset == XAPIC_TIMER_INIT_COUNT_OFFSET) {
        Value |= BIT20; // With a shorter period, QEMU does nothing but run that timer.
    }
    if (IsX2Apic()) {
        TryWriteMsr(X2APIC_MSR_BASE_ADDRESS + Offset / 16, Below(2) << 32 | Value);
    } else {
        TRY("mov [rdi], eax; mov eax, [rdi]", .Rax = Value,
            .Rdi = (mApicBase & ENTRY_FRAME) + Offset);
    }
}

STATIC VOID UsePci(VOID) {
    CONST UINT32 Function = Below(8) == 0 ? Random() & ~0xffU : mFunctions[Below(mFunctionCount)];
    CONST UINT32 Address = Function | 4 * Below(Below(4) != 0 ? 10 : 64);
    CONST UINT32 Values[] = {AnyValue(), LINK_PORT | 1, PCI_ADDRESS_PORT | 1, mHypervisor};
    CONST UINT64 Size = Below(2) == 0 ? sizeof(UINT32) : 1 + Below(2);
    if (!mIsAmd && Address == PIIX_IRQ_ROUTES) {
        return; // Bochs dies of a conflict there.
    }
    IoWrite32(PCI_ADDRESS_PORT, Address);
    CONST UINT32 Old = IoRead32(PCI_DATA_PORT);
    TryOut(PCI_DATA_PORT + Below(sizeof Old / Size) * Size, ANY_OF(Values), Size);
    IoWrite32(PCI_DATA_PORT, Old);
}

/// Takes the APIC back to the start, in either mode, and with it the other CPU.
STATIC VOID Regroup(VOID) {
    TryWriteMsr(MSR_IA32_APIC_BASE, mApicBase & ~APIC_BASE_ENABLE);
    TryWriteMsr(MSR_IA32_APIC_BASE, mApicBase);
    WriteApic(XAPIC_ID_OFFSET, 0);
    TryWriteMsr(MSR_IA32_APIC_BASE, mApicBase | Below(2) * APIC_BASE_X2APIC);
    StartApic();
    if (!StartOtherCpu(LoopOnCpuid, MILLISECOND)) {
        Report("crash the other CPU does not start");
    }
}

STATIC VOID Prepare(VOID) {
    mState = AsciiStrDecimalToUint64(gArgument);
    FindHypervisor(&mHypervisor, &mHypervisorSize);
    mScratch = NewPages(SCRATCH_PAGES + 1);
    mApicBase = AsmReadMsr64(MSR_IA32_APIC_BASE);
    mIsAmd = (UINT32)TRY("cpuid", .Rax = CPUID_SIGNATURE).Rbx == SIGNATURE_32('A', 'u', 't', 'h');
    CONST UINT32 Bar = IoRead32(SelectIde(IDE_BAR));
    mBusMaster = Bar != MAX_UINT32 && (Bar & 1) != 0 ? Bar & ~(IDE_BAR_SIZE - 1) : 0;
    AsmWriteCr4(AsmReadCr4() | CR4_XSAVE);
    for (UINTN Index = 0; Index < ROOTS; Index++) {
        EnterSpace(mRoots[Index] = NewRoot());
    }
    for (UINT32 Function = 0; Function < FUNCTIONS_A_BUS; Function++) {
        IoWrite32(PCI_ADDRESS_PORT, mFunctions[mFunctionCount] = BIT31 | Function << 8);
        mFunctionCount += IoRead32(PCI_DATA_PORT) != MAX_UINT32 ? 1 : 0;
    }
    for (CONST SPAN* Span = mMsrSpans; Span < mMsrSpans + ARRAY_SIZE(mMsrSpans); Span++) {
        for (UINT32 Msr = Span->First; Msr < Span->First + Span->Count; Msr++) {
            if (!TryReadMsr(Msr).Trap.Taken && mMsrCount < MOST_MSRS) {
                mMsrs[mMsrCount++] = Msr;
            }
        }
    }
}

VOID TryHavoc(VOID) {
    STATIC CONST WORK Deeds[] = {UseMsr,  UseMsr,         UseControlRegister,
                                 UseRoot, UseInstruction, UsePort,
                                 UseDisk, UseApic,        UsePci};
    Prepare();
    ReportValue("havoc.code", (UINTN)TryHavoc);
    ReportValue("havoc.rounds", (UINTN)&mRounds);
    for (UINT64 Round = 0;; Round++) {
        while (mRounds == Round) {
            CpuPause();
        }
        if (mRounds == MAX_UINT64) {
            return;
        }
        Regroup();
        for (UINTN Deed = 0; Deed < DEEDS_A_ROUND; Deed++) {
            ANY_OF(Deeds)();
        }
        ReportValue("havoc.done", Round + 1);
    }
}

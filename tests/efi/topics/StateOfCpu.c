/** @file
  One CPU's registers and local APIC.
**/
#include "State.h"

#define CR0_MONITOR_COPROCESSOR BIT1
#define CR4_DEBUG_EXTENSIONS BIT3
#define CR4_FXSAVE BIT9
#define EFER_SYSCALL BIT0
#define DR7_EXECUTE_AT_DR2 BIT4
#define LOCAL_TABLE 0x82ULL

#define XSTATE_SSE (BIT0 | BIT1)
#define XSTATE_AVX (XSTATE_SSE | BIT2)
#define XSTATE_TRIED (XSTATE_AVX | BIT5 | BIT6 | BIT7 | BIT9)

#define APIC_LOGICAL_ID_OFFSET 0xd0
#define APIC_FORMAT_OFFSET 0xe0
#define APIC_IN_SERVICE_OFFSET 0x100
#define APIC_PENDING_OFFSET 0x200
#define APIC_THERMAL_OFFSET 0x330
#define APIC_COUNTERS_OFFSET 0x340
#define APIC_ERROR_OFFSET 0x370
#define APIC_DIVIDE_BY_64 0x9
#define APIC_DIVIDE_BY_128 0xa

/// Intel SDM volume 1, section 13.4.
typedef struct {
    UINT16 Control, Status, Tags, Opcode;
    UINT64 Pointers[2];
    UINT32 SseControl, SseMask;
    UINT64 Stack[16];
    UINT64 Xmm[32];
    UINT64 Unused[12];
    UINT64 Parts;
    UINT64 RestOfHeader[7];
} XSAVE_AREA;

/// What each variant adds to the kernel's descriptors.
typedef struct {
    UINT64 Code, Data, Task[2], Local[2];
} OWN_DESCRIPTORS;

typedef struct {
    UINT64 Kernels[TASK_SELECTOR / sizeof(UINT64)];
    OWN_DESCRIPTORS Own[VARIANTS];
} GDT;

STATIC CONST CHAR8* CONST mPartNames[] = {
    [2] = "ymm", [5] = "opmask", [6] = "zmm-upper", [7] = "zmm-16-to-31", [9] = "pkru"};

/// Each CPU adds its number times the step.
STATIC struct {
    CONST CHAR8* Name;
    UINT32 Number;
    UINT64 Values[VARIANTS];
    UINT64 Step;
} CONST mMsrs[] = {
    {"star", MSR_IA32_STAR, {0x0023001000000000, 0x0033002000000000}, BIT35},
    {"lstar", MSR_IA32_LSTAR, {0xffffffff81001000, 0xffffffff82002000}, 8},
    {"cstar", MSR_IA32_CSTAR, {0xffffffff83003000, 0xffffffff84004000}, 8},
    {"fmask", MSR_IA32_FMASK, {0x47700, 0x200}, 1},
    {"fs-base", MSR_IA32_FS_BASE, {0x7f1122334400, 0x7f5566778800}, 8},
    {"kernel-gs-base", MSR_IA32_KERNEL_GS_BASE, {0x7e1122334400, 0x7e5566778800}, 8},
    {"tsc-aux", MSR_IA32_TSC_AUX, {0x1230, 0x4560}, 1},
    {"sysenter-cs", MSR_IA32_SYSENTER_CS, {0x10, 0x30}, 8},
    {"sysenter-esp", MSR_IA32_SYSENTER_ESP, {0xfffffe0000003000, 0xfffffe0000005000}, 8},
    {"sysenter-eip", MSR_IA32_SYSENTER_EIP, {0xffffffff85005000, 0xffffffff86006000}, 8},
    {"pat", MSR_IA32_PAT, {0x0407050600070106, 0x0001040607050406}, BIT56},
    {"mtrr-base", MSR_IA32_MTRR_PHYSBASE7, {0x4000000004, 0x5000000001}, 0},
    {"mtrr-mask", MSR_IA32_MTRR_PHYSMASK7, {0xffc0000800, 0xff80000800}, 0},
    {"tsc-adjust", MSR_IA32_TSC_ADJUST, {1000 * SECOND, 5000 * SECOND}, 0},
    {"xss", MSR_IA32_XSS, {BIT11, BIT12}, 0},
    {"user-cet", 0x6a0, {0x11000, 0x22000}, SIZE_4KB},
    {"supervisor-cet", 0x6a2, {0x33000, 0x44000}, SIZE_4KB},
    {"ring-0-shadow-stack", 0x6a4, {0x55000, 0x66000}, 8},
    {"ring-3-shadow-stack", 0x6a7, {0x77000, 0x88000}, 8},
    {"shadow-stack-table", 0x6a8, {0x99000, 0xaa000}, 8},
};

STATIC CONST struct {
    CONST CHAR8* Name;
    UINT32 Offset;
    UINT32 Values[VARIANTS];
    UINT32 Step;
    BOOLEAN IsOnlyInMemory;
} mApicRegisters[] = {
    {"apic-spurious", XAPIC_SPURIOUS_VECTOR_OFFSET, {0x1ef, 0x1df}, 0, FALSE},
    {"apic-priority", APIC_TASK_PRIORITY_OFFSET, {0x32, 0x14}, 1, FALSE},
    {"apic-thermal", APIC_THERMAL_OFFSET, {0xd0, 0x100d8}, 1, FALSE},
    {"apic-counters", APIC_COUNTERS_OFFSET, {0x100d2, 0xda}, 1, FALSE},
    {"apic-pin-0", XAPIC_LVT_LINT0_OFFSET, {0x10700, 0x100dc}, 0, FALSE},
    {"apic-pin-1", XAPIC_LVT_LINT1_OFFSET, {0x400, 0x100dd}, 0, FALSE},
    {"apic-error", APIC_ERROR_OFFSET, {0xd4, 0x100de}, 1, FALSE},
    {"apic-divider",
     XAPIC_TIMER_DIVIDE_CONFIGURATION_OFFSET,
     {APIC_DIVIDE_BY_128, APIC_DIVIDE_BY_64},
     0,
     FALSE},
    {"apic-logical-id", APIC_LOGICAL_ID_OFFSET, {0x11000000, 0x44000000}, BIT24, TRUE},
    {"apic-format", APIC_FORMAT_OFFSET, {0x0fffffff, MAX_UINT32}, 0, TRUE},
    {"apic-destination", XAPIC_ICR_HIGH_OFFSET, {0x21000000, 0x42000000}, BIT24, TRUE},
};

STATIC BOOLEAN mHasMsr[ARRAY_SIZE(mMsrs)];
STATIC UINT64 mParts;
STATIC IA32_DESCRIPTOR mIdt;
STATIC GDT mGdts[CPUS];
STATIC UINT8* mAreas[CPUS];
STATIC VOID* mRoots[CPUS][VARIANTS];

VOID PrepareCpuStates(VOID) {
    if (mParts != 0) {
        return;
    }
    for (UINTN Index = 0; Index < ARRAY_SIZE(mMsrs); Index++) {
        CONST RESULT Old = TryReadMsr(mMsrs[Index].Number);
        mHasMsr[Index] = !Old.Trap.Taken &&
                         !TryWriteMsr(mMsrs[Index].Number, mMsrs[Index].Values[KEPT]).Trap.Taken &&
                         !TryWriteMsr(mMsrs[Index].Number, Old.Rdx << 32 | Old.Rax).Trap.Taken;
    }
    UINT32 Offered = 0;
    AsmCpuidEx(CPUID_EXTENDED_STATE, 0, &Offered, NULL, NULL, NULL);
    mParts = Offered & XSTATE_TRIED;
    AsmReadIdtr(&mIdt);
    for (UINTN Cpu = 0; Cpu < CPUS; Cpu++) {
        mAreas[Cpu] = NewPages(1);
        mRoots[Cpu][KEPT] = NewPages(1);
        mRoots[Cpu][SPOILT] = NewPages(1);
    }
}

STATIC UINT64 Pattern(IN UINTN Cpu, IN VARIANT Variant, IN UINTN Index) {
    return 0x9e3779b97f4a7c15 * (1 + Cpu + CPUS * (Variant + VARIANTS * Index));
}

STATIC UINT64 Digest(IN CONST VOID* Bytes, IN UINTN Size) {
    UINT64 Sum = 0;
    for (UINTN Index = 0; Index < Size; Index++) {
        Sum = Sum * 257 + ((CONST UINT8*)Bytes)[Index];
    }
    return Sum;
}

STATIC VOID SetVectors(IN UINTN Cpu, IN VARIANT Variant) {
    for (UINTN Index = 0; Index < EFI_PAGE_SIZE / sizeof(UINT64); Index++) {
        ((UINT64*)mAreas[Cpu])[Index] = Pattern(Cpu, Variant, Index);
    }
    XSAVE_AREA* Area = (VOID*)mAreas[Cpu];
    ZeroMem(Area, OFFSET_OF(XSAVE_AREA, Stack));
    ZeroMem(Area->RestOfHeader, sizeof Area->RestOfHeader);
    Area->Control = Variant == KEPT ? 0x27f : 0xf7f;
    Area->SseControl = Variant == KEPT ? 0x3f80 : 0x5f80;
    Area->Parts = mParts;
    AsmXSetBv(0, mParts);
    __asm__ volatile("xrstor64 [%0]" : : "r"(Area), "a"(mParts), "d"(0) : "memory");
    AsmXSetBv(0, Variant == KEPT ? XSTATE_SSE : XSTATE_AVX);
}

STATIC VOID SurveyVectors(IN UINTN Cpu, IN OUT SURVEY* Survey) {
    CONST UINT64 Mode = AsmReadCr4();
    AsmWriteCr4(Mode | CR4_XSAVE | CR4_FXSAVE);
    CONST UINT64 Enabled = AsmXGetBv(0);
    CONST XSAVE_AREA* Area = ZeroMem(mAreas[Cpu], EFI_PAGE_SIZE);
    AsmXSetBv(0, mParts);
    __asm__ volatile("xsave64 [%0]" : : "r"(Area), "a"(mParts), "d"(0) : "memory");
    AsmXSetBv(0, Enabled);
    AsmWriteCr4(Mode);

    Note(Survey, "xcr0", Enabled);
    Note(Survey, "x87-control", Area->Control);
    Note(Survey, "x87", Digest(Area->Stack, sizeof Area->Stack));
    Note(Survey, "mxcsr", Area->SseControl);
    Note(Survey, "xmm", Digest(Area->Xmm, sizeof Area->Xmm));
    for (UINT32 Part = 0; Part < ARRAY_SIZE(mPartNames); Part++) {
        if (mPartNames[Part] != NULL && (mParts >> Part & 1) != 0) {
            UINT32 Size = 0;
            UINT32 Offset = 0;
            AsmCpuidEx(CPUID_EXTENDED_STATE, Part, &Size, &Offset, NULL, NULL);
            Note(Survey, mPartNames[Part], Digest(mAreas[Cpu] + Offset, Size));
        }
    }
}

/// The variants reach the same tables at different addresses.
STATIC VOID SetSegments(IN UINTN Cpu, IN VARIANT Variant) {
    GDT* Gdt = &mGdts[Cpu];
    CopyMem(Gdt->Kernels, (VOID*)gGdt.Base, sizeof Gdt->Kernels);
    Gdt->Own[Variant] = (OWN_DESCRIPTORS){
        .Code = Gdt->Kernels[KERNEL_CODE / sizeof(UINT64)],
        .Data = Gdt->Kernels[KERNEL_DATA / sizeof(UINT64)],
        .Task = {SystemDescriptor(&gTask, sizeof gTask, AVAILABLE_TASK)},
        .Local = {SystemDescriptor(Gdt, Variant == KEPT ? sizeof *Gdt : 8, LOCAL_TABLE)},
    };
    CONST UINT64 Alias = Variant == KEPT ? KERNEL_ALIAS : 0;
    AsmWriteGdtr(&(IA32_DESCRIPTOR){sizeof *Gdt - 1 + Variant, Alias + (UINTN)Gdt});
    AsmWriteIdtr(&(IA32_DESCRIPTOR){mIdt.Limit + Variant, Alias + mIdt.Base});

    CONST UINT16 First = (UINTN)&Gdt->Own[Variant] - (UINTN)Gdt;
    CONST UINT32 Data = First + OFFSET_OF(OWN_DESCRIPTORS, Data);
    LoadSegments(First, Data);
    __asm__ volatile("mov fs, %0; mov gs, %0" : : "r"(Data));
    AsmWriteMsr64(MSR_IA32_GS_BASE, Alias + (UINTN)&gCpus[Cpu]);
    AsmWriteTr(First + OFFSET_OF(OWN_DESCRIPTORS, Task));
    AsmWriteLdtr(First + OFFSET_OF(OWN_DESCRIPTORS, Local));
}

STATIC VOID SurveySegments(IN OUT SURVEY* Survey) {
    IA32_DESCRIPTOR Table;
    AsmReadGdtr(&Table);
    Note(Survey, "gdt", Table.Base);
    Note(Survey, "gdt-limit", Table.Limit);
    AsmReadIdtr(&Table);
    Note(Survey, "idt", Table.Base);
    Note(Survey, "idt-limit", Table.Limit);
    Note(Survey, "cs", AsmReadCs());
    Note(Survey, "ss", AsmReadSs());
    Note(Survey, "ds", AsmReadDs());
    Note(Survey, "es", AsmReadEs());
    Note(Survey, "fs", AsmReadFs());
    Note(Survey, "gs", AsmReadGs());
    Note(Survey, "gs-base", AsmReadMsr64(MSR_IA32_GS_BASE));
    Note(Survey, "tr", AsmReadTr());
    Note(Survey, "ldtr", AsmReadLdtr());

    // This reads the hidden base and limit of LDTR.
    UINT32 Rights = 0;
    __asm__ volatile("lar %0, %1" : "+r"(Rights) : "r"(KERNEL_DATA | BIT2) : "cc");
    Note(Survey, "ldt", Rights);
}

STATIC UINT64 Choose(IN UINT64 Value, IN VARIANT Variant, IN UINT64 IfKept, IN UINT64 IfSpoilt) {
    return (Value & ~(IfKept | IfSpoilt)) | (Variant == KEPT ? IfKept : IfSpoilt);
}

VOID SetCpuState(IN UINTN Cpu, IN VARIANT Variant) {
    SetSegments(Cpu, Variant);
    AsmWriteCr0(Choose(AsmReadCr0(), Variant, CR0_ALIGNMENT_MASK,
                       CR0_NUMERIC_ERROR | CR0_MONITOR_COPROCESSOR));
    AsmWriteCr2(Pattern(Cpu, Variant, 0) % UNMAPPED);
    AsmWriteCr3((UINTN)CopyMem(mRoots[Cpu][Variant], (VOID*)AsmReadCr3(), EFI_PAGE_SIZE));
    AsmWriteCr4(Choose(AsmReadCr4() | CR4_XSAVE | CR4_FXSAVE, Variant, CR4_GLOBAL_PAGES,
                       CR4_DEBUG_EXTENSIONS));
    AsmWriteMsr64(MSR_IA32_EFER, Choose(AsmReadMsr64(MSR_IA32_EFER), Variant, EFER_SYSCALL, 0));
    AsmWriteDr0(UNMAPPED + Pattern(Cpu, Variant, 1) % SIZE_1GB);
    AsmWriteDr1(UNMAPPED + Pattern(Cpu, Variant, 2) % SIZE_1GB);
    AsmWriteDr2(UNMAPPED + Pattern(Cpu, Variant, 3) % SIZE_1GB);
    AsmWriteDr3(UNMAPPED + Pattern(Cpu, Variant, 4) % SIZE_1GB);
    AsmWriteDr6(Choose(DR6_AT_RESET, Variant, BIT0, BIT14));
    AsmWriteDr7(Choose(DR7_AT_RESET, Variant, DR7_EXECUTE_AT_DR0, DR7_EXECUTE_AT_DR2));
    SetVectors(Cpu, Variant);
    for (UINTN Index = 0; Index < ARRAY_SIZE(mMsrs); Index++) {
        if (mHasMsr[Index]) {
            AsmWriteMsr64(mMsrs[Index].Number,
                          mMsrs[Index].Values[Variant] + Cpu * mMsrs[Index].Step);
        }
    }
}

VOID SurveyCpu(IN UINTN Cpu, IN OUT SURVEY* Survey) {
    SurveySegments(Survey);
    Note(Survey, "cr0", AsmReadCr0());
    Note(Survey, "cr2", AsmReadCr2());
    Note(Survey, "cr3", AsmReadCr3());
    Note(Survey, "cr4", AsmReadCr4());
    Note(Survey, "efer", AsmReadMsr64(MSR_IA32_EFER));
    Note(Survey, "dr0", AsmReadDr0());
    Note(Survey, "dr1", AsmReadDr1());
    Note(Survey, "dr2", AsmReadDr2());
    Note(Survey, "dr3", AsmReadDr3());
    Note(Survey, "dr6", AsmReadDr6());
    Note(Survey, "dr7", AsmReadDr7());
    SurveyVectors(Cpu, Survey);
    for (UINTN Index = 0; Index < ARRAY_SIZE(mMsrs); Index++) {
        if (mHasMsr[Index]) {
            Note(Survey, mMsrs[Index].Name, AsmReadMsr64(mMsrs[Index].Number));
        }
    }
}

VOID SetApicState(IN UINTN Cpu, IN VARIANT Variant) {
    for (UINTN Index = 0; Index < ARRAY_SIZE(mApicRegisters); Index++) {
        if (!mApicRegisters[Index].IsOnlyInMemory || !IsX2Apic()) {
            WriteApic(mApicRegisters[Index].Offset,
                      mApicRegisters[Index].Values[Variant] + Cpu * mApicRegisters[Index].Step);
        }
    }
}

STATIC UINT64 DigestOfVectors(IN UINT32 Offset) {
    UINT32 Words[8];
    for (UINT32 Index = 0; Index < ARRAY_SIZE(Words); Index++) {
        Words[Index] = ReadApic(Offset + 16 * Index);
    }
    Words[VECTOR_ISA / 32] &= ~(1U << VECTOR_ISA % 32); // A rollback raises it. Arrivals show that.
    return Digest(Words, sizeof Words);
}

VOID SurveyApic(IN OUT SURVEY* Survey) {
    Note(Survey, "apic-base", AsmReadMsr64(MSR_IA32_APIC_BASE));
    for (UINTN Index = 0; Index < ARRAY_SIZE(mApicRegisters); Index++) {
        if (!mApicRegisters[Index].IsOnlyInMemory || !IsX2Apic()) {
            Note(Survey, mApicRegisters[Index].Name, ReadApic(mApicRegisters[Index].Offset));
        }
    }
    Note(Survey, "apic-timer", ReadApic(XAPIC_LVT_TIMER_OFFSET));
    Note(Survey, "apic-deadline", AsmReadMsr64(MSR_IA32_TSC_DEADLINE));
    Note(Survey, "apic-pending", DigestOfVectors(APIC_PENDING_OFFSET));
    Note(Survey, "apic-in-service", DigestOfVectors(APIC_IN_SERVICE_OFFSET));
}

VOID StartApicTimer(IN UINTN Cpu, IN VARIANT Variant, IN UINT8 Vector, IN UINT64 Ticks) {
    if ((Cpu == BOOT_CPU) == (Variant == KEPT)) {
        WriteApic(XAPIC_LVT_TIMER_OFFSET, APIC_TIMER_DEADLINE | Vector);
        AsmWriteMsr64(MSR_IA32_TSC_DEADLINE, AsmReadTsc() + Ticks);
    } else {
        WriteApic(XAPIC_LVT_TIMER_OFFSET, Vector);
        WriteApic(XAPIC_TIMER_INIT_COUNT_OFFSET, Ticks / (Variant == KEPT ? 128 : 64));
    }
}

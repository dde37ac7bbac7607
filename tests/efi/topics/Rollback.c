/** @file
  A guest for checkpoints. Each topic reports `ready` and waits for an order in its mailbox, which
  a rollback empties again. See tests/boot/checkpoints/test_state.py.
**/
#include "State.h"

#define GENERAL_REGISTERS 15
#define FLAG_DIRECTION BIT10
#define FLAG_ALIGNMENT_CHECK BIT18
#define VECTOR_TIMER 0x60
#define VECTOR_UNDONE_TIMER 0x61
#define VECTOR_IN_SERVICE 0xb0

// It is far longer than the host takes to give an order.
#define TIMER_TICKS (100 * SECOND)
#define SPOILT_TICKS (3 * SECOND)

#define TREASURE SIZE_32MB // The firmware has gone, and left this memory unused.
#define TREASURE_PAGES 64

typedef enum { CHECK = 1, SPOIL, GO_ON } VERB;

typedef enum {
    SPIN,
    TRIPLE_FAULT,
    TRIPLE_FAULT_ON_OTHER,
    RESET_BY_CHIPSET,
    RESET_BY_KEYBOARD,
    RESET_BY_KEYBOARD_OUTPUT,
    RESET_BY_SYSTEM_PORT,
    INIT_TO_BOOT_CPU,
} ENDING;

// What a spoiling may add.
#define X2APIC_MODE BIT0
#define APIC_OFF BIT1
#define OTHER_CPU_STOPPED BIT2
#define ABANDONED_READ BIT3
#define DISK_IN_RESET BIT4
#define NMI_SHOWER BIT5
#define APIC_MOVED BIT6

volatile struct {
    UINT8 Verb, Ending, Extras, Unused;
    UINT32 Serial;
} gMailbox;

VOID AwaitOrder(IN OUT UINT64 Registers[GENERAL_REGISTERS + 1]);

/// The first waits behind the task priority.
STATIC CONST UINT8 mPending[VARIANTS][3] = {{0x2a, 0x51, 0xe3}, {0x2b, 0x52, 0xa3}};

STATIC struct {
    SURVEY Before, After;
    UINT64 WrongRegisters;
    UINT64 Armed, Fired;
    UINT8 Arrivals[MAX_UINT8 + 1];
    volatile UINT64 Stage;
} mOwn[CPUS];

STATIC CLOCKS mClocksBefore, mClocksAfter;
STATIC BOOLEAN mWantsX2Apic;

VOID Note(IN OUT SURVEY* Survey, IN CONST CHAR8* Name, IN UINT64 Value) {
    if (Survey->Count == MOST_READINGS) {
        Report("crash too many readings");
        PowerOff();
        return;
    }
    Survey->Readings[Survey->Count].Name = Name;
    Survey->Readings[Survey->Count++].Value = Value;
}

STATIC VOID ReportReadings(IN CONST CHAR8* Kind, IN CONST SURVEY* Survey) {
    for (UINTN Index = 0; Index < Survey->Count; Index++) {
        Report("%a.%a 0x%lx", Kind, Survey->Readings[Index].Name, Survey->Readings[Index].Value);
    }
}

/// Reports the readings that are not as wanted.
STATIC VOID Compare(IN UINTN Cpu, IN BOOLEAN WantsSame) {
    CONST SURVEY* Before = &mOwn[Cpu].Before;
    CONST SURVEY* After = &mOwn[Cpu].After;
    for (UINTN Index = 0; Index < Before->Count; Index++) {
        CONST UINT64 Old = Before->Readings[Index].Value;
        CONST UINT64 New = After->Readings[Index].Value;
        if ((Old == New) != WantsSame) {
            Report("%a.%lu.%a was %lx, is %lx", WantsSame ? "differs" : "same", Cpu,
                   Before->Readings[Index].Name, Old, New);
        }
    }
}

STATIC VOID SayReady(IN CONST CHAR8* Topic) {
    ZeroMem((VOID*)&gMailbox, sizeof gMailbox);
    Report("ready.%a 0x%lx", Topic, &gMailbox);
}

STATIC VOID SayDone(VOID) {
    Report("done %u", gMailbox.Serial);
}

STATIC VERB Wait(IN UINTN Cpu) {
    UINT64 Wanted[GENERAL_REGISTERS + 1];
    UINT64 Found[GENERAL_REGISTERS + 1];
    for (UINTN Index = 0; Index < GENERAL_REGISTERS; Index++) {
        Wanted[Index] = 0x0101010101010101 * (1 + Index + 16 * Cpu);
    }
    Wanted[GENERAL_REGISTERS] = FLAG_DIRECTION | FLAG_ALIGNMENT_CHECK;
    AwaitOrder(CopyMem(Found, Wanted, sizeof Found));
    for (UINTN Index = 0; Index < ARRAY_SIZE(Found); Index++) {
        mOwn[Cpu].WrongRegisters |= (UINT64)(Found[Index] != Wanted[Index]) << Index;
    }
    return gMailbox.Verb;
}

/// Returns when both CPUs have come as far.
STATIC VOID Meet(IN UINTN Cpu) {
    mOwn[Cpu].Stage++;
    while (mOwn[CPUS - 1 - Cpu].Stage < mOwn[Cpu].Stage) {
        CpuPause();
    }
}

STATIC VOID SpoilApicMode(VOID) {
    if ((gMailbox.Extras & APIC_MOVED) != 0) {
        AsmWriteMsr64(MSR_IA32_APIC_BASE, AsmReadMsr64(MSR_IA32_APIC_BASE) + SIZE_1MB);
    }
    if ((gMailbox.Extras & X2APIC_MODE) != 0) {
        AsmMsrOr64(MSR_IA32_APIC_BASE, APIC_BASE_X2APIC);
    }
    if ((gMailbox.Extras & APIC_OFF) != 0) {
        AsmMsrAnd64(MSR_IA32_APIC_BASE, ~(UINT64)(APIC_BASE_ENABLE | APIC_BASE_X2APIC));
    }
}

STATIC VOID CountInterrupt(IN UINTN Cpu, IN UINT8 Vector) {
    mOwn[Cpu].Arrivals[Vector]++;
    if (Vector == VECTOR_TIMER) {
        mOwn[Cpu].Fired = AsmReadTsc();
    }
    if (Vector != VECTOR_IN_SERVICE) {
        WriteApic(XAPIC_EOI_OFFSET, 0);
    }
}

STATIC VOID TakeInterrupts(VOID) {
    WriteApic(APIC_TASK_PRIORITY_OFFSET, 0);
    EnableInterrupts();
    Spin(MILLISECOND);
    DisableInterrupts();
}

STATIC VOID LeaveInService(IN UINTN Cpu) {
    gCpus[Cpu].OnInterrupt = CountInterrupt;
    SendIpi(Cpu, IPI_FIXED | VECTOR_IN_SERVICE);
    TakeInterrupts();
}

//
// Everything, on both CPUs.
//

STATIC VOID SetAll(IN UINTN Cpu, IN VARIANT Variant) {
    SetCpuState(Cpu, Variant);
    for (UINTN Index = 0; Index < ARRAY_SIZE(mPending[Variant]); Index++) {
        SendIpi(Cpu, IPI_FIXED | mPending[Variant][Index]);
    }
    SetApicState(Cpu, Variant);
    CONST UINT64 Ticks = Variant == KEPT ? TIMER_TICKS : SPOILT_TICKS;
    if (Cpu == BOOT_CPU) {
        SetDeviceState(Variant, Ticks);
    }
    mOwn[Cpu].Armed = AsmReadTsc();
    StartApicTimer(Cpu, Variant, Variant == KEPT ? VECTOR_TIMER : VECTOR_UNDONE_TIMER, Ticks);
}

STATIC VOID SurveyAll(IN UINTN Cpu, OUT SURVEY* Survey) {
    Survey->Count = 0;
    SurveyCpu(Cpu, Survey);
    SurveyApic(Survey);
    if (Cpu == BOOT_CPU) {
        SurveyDevices(Survey);
    }
}

/// The NMI that it sends must wait for the end of this handler.
STATIC VOID WaitInNmi(VOID) {
    gCpus[BOOT_CPU].OnNmi = NULL;
    SendIpi(BOOT_CPU, IPI_NMI);
    SurveyAll(BOOT_CPU, &mOwn[BOOT_CPU].Before);
    mClocksBefore = ReadClocks();
    Meet(BOOT_CPU);
    ReportReadings("reads", &mOwn[BOOT_CPU].Before);
    SayReady("state");
    gCpus[BOOT_CPU].Nmis = 0;
    Wait(BOOT_CPU);
    mClocksAfter = ReadClocks();
    Mark("awake");
    SurveyAll(BOOT_CPU, &mOwn[BOOT_CPU].After);
    ReportValue("early-nmis", gCpus[BOOT_CPU].Nmis);
}

STATIC VOID ReportArrivals(IN UINTN Cpu) {
    for (UINTN Vector = 0; Vector <= MAX_UINT8; Vector++) {
        if (mOwn[Cpu].Arrivals[Vector] != 0) {
            Report("arrived.%lu.%02lx 0x%x", Cpu, Vector, mOwn[Cpu].Arrivals[Vector]);
        }
    }
    Report("nmis.%lu 0x%lx", Cpu, gCpus[Cpu].Nmis);
    Report("timer.%lu %ld", Cpu,
           (INT64)(mOwn[Cpu].Fired - mOwn[Cpu].Armed - TIMER_TICKS) / (INT64)TICKS_PER_MICROSECOND);
}

STATIC VOID Check(IN UINTN Cpu) {
    TakeInterrupts();
    while (mOwn[Cpu].Fired == 0) {
        __asm__ volatile("sti; hlt; cli" : : : "memory");
    }
    Meet(Cpu);
    if (Cpu == BOOT_CPU) {
        for (UINTN Each = 0; Each < CPUS; Each++) {
            Compare(Each, TRUE);
            Report("wrong-registers.%lu 0x%lx", Each, mOwn[Each].WrongRegisters);
            ReportArrivals(Each);
        }
        ReportValue("tsc", mClocksAfter.Tsc);
        ReportDrift(mClocksBefore, mClocksAfter);
        FinishDiskRead();
        SayDone();
    }
}

STATIC VOID End(IN UINTN Cpu) {
    CONST ENDING Ending = gMailbox.Ending;
    if ((Cpu == OTHER_CPU) != (Ending == TRIPLE_FAULT_ON_OTHER || Ending == INIT_TO_BOOT_CPU)) {
        return;
    }
    switch (Ending) {
    case SPIN:
        break;
    case TRIPLE_FAULT:
    case TRIPLE_FAULT_ON_OTHER:
        ResetByTripleFault();
        break;
    case RESET_BY_CHIPSET:
        ResetByChipset();
        break;
    case RESET_BY_KEYBOARD:
        ResetByKeyboard();
        break;
    case RESET_BY_KEYBOARD_OUTPUT:
        ResetByKeyboardOutput();
        break;
    case RESET_BY_SYSTEM_PORT:
        ResetBySystemPort();
        break;
    case INIT_TO_BOOT_CPU:
        SendIpi(BOOT_CPU, IPI_INIT);
        break;
    }
}

STATIC VOID Spoil(IN UINTN Cpu) {
    TakeInterrupts();
    LeaveInService(Cpu);
    SetAll(Cpu, SPOILT);
    SurveyAll(Cpu, &mOwn[Cpu].After);
    Meet(Cpu);
    SpoilApicMode();
    if ((gMailbox.Extras & NMI_SHOWER) != 0) {
        // To drop a pending interrupt takes an IRET, which would let a held NMI in by chance.
        WriteApic(XAPIC_EOI_OFFSET, 0);
        TakeInterrupts();
    }
    Meet(Cpu);
    if (Cpu == BOOT_CPU) {
        Compare(BOOT_CPU, FALSE);
        Compare(OTHER_CPU, FALSE);
        if ((gMailbox.Extras & ABANDONED_READ) != 0) {
            AbandonDiskRead();
        }
        if ((gMailbox.Extras & DISK_IN_RESET) != 0) {
            HoldDiskInReset();
        }
        if ((gMailbox.Extras & NMI_SHOWER) != 0) {
            ShowerWithNmis(OTHER_CPU);
            ReportFlag("showers", Reaches(&gCpus[OTHER_CPU].Nmis, 2));
        }
        if ((gMailbox.Extras & OTHER_CPU_STOPPED) != 0) {
            StopOtherCpu();
        }
        SayDone();
    }
    if ((gMailbox.Extras & OTHER_CPU_STOPPED) == 0) {
        Meet(Cpu);
    }
    End(Cpu);
}

STATIC VOID Live(IN UINTN Cpu) {
    if (mWantsX2Apic) {
        AsmMsrOr64(MSR_IA32_APIC_BASE, APIC_BASE_X2APIC);
    }
    StartApic();
    gCpus[Cpu].OnInterrupt = CountInterrupt;
    SetAll(Cpu, KEPT);
    if (Cpu == BOOT_CPU) {
        gCpus[Cpu].OnNmi = WaitInNmi;
        SendIpi(Cpu, IPI_NMI);
        Reaches(&gCpus[Cpu].Nmis, 1);
    } else {
        SurveyAll(Cpu, &mOwn[Cpu].Before);
        Meet(Cpu);
        Wait(Cpu);
        SurveyAll(Cpu, &mOwn[Cpu].After);
    }
    (gMailbox.Verb == CHECK ? Check : Spoil)(Cpu);
    CpuDeadLoop();
}

STATIC VOID LiveOnOtherCpu(VOID) {
    Live(OTHER_CPU);
}

/// It never ends. With `:modern` the APICs are in x2APIC mode, and one CPU has 5-level paging.
VOID TryState(VOID) {
    PrepareCpuStates();
    ZeroMem(mOwn, sizeof mOwn);
    ZeroMem((VOID*)&gMailbox, sizeof gMailbox);
    mWantsX2Apic = AsciiStrCmp(gArgument, "modern") == 0;
    gOtherCpuHasFiveLevels = mWantsX2Apic;
    StartOtherCpu(LiveOnOtherCpu, MILLISECOND);
    Live(BOOT_CPU);
}

//
// A CPU that waits for its start-up IPI. An INIT leaves it its MSRs, vectors and APIC mode.
//

STATIC VOID SetKept(VOID) {
    StartApic();
    LeaveInService(OTHER_CPU);
    SendIpi(OTHER_CPU, IPI_FIXED | VECTOR_TIMER);
    SetApicState(OTHER_CPU, KEPT);
    SetCpuState(OTHER_CPU, KEPT);
    mOwn[OTHER_CPU].Stage++;
}

STATIC VOID SetSpoilt(VOID) {
    SetCpuState(OTHER_CPU, SPOILT);
    SetApicState(OTHER_CPU, SPOILT);
    SpoilApicMode();
    mOwn[OTHER_CPU].Stage++;
}

STATIC VOID SurveyOther(VOID) {
    SURVEY* Survey =
        mOwn[OTHER_CPU].Before.Count == 0 ? &mOwn[OTHER_CPU].Before : &mOwn[OTHER_CPU].After;
    SurveyCpu(OTHER_CPU, Survey);
    SurveyApic(Survey);
    mOwn[OTHER_CPU].Stage++;
}

/// There is no INIT first, so it fails unless the CPU was waiting.
STATIC BOOLEAN RunOnce(IN WORK Work) {
    CONST UINT64 Before = mOwn[OTHER_CPU].Stage;
    CONST BOOLEAN HasRun = WakeOtherCpu(Work) && Reaches(&mOwn[OTHER_CPU].Stage, Before + 1);
    if (Work != SetSpoilt || (gMailbox.Extras & OTHER_CPU_STOPPED) != 0) {
        StopOtherCpu();
    }
    Spin(MILLISECOND);
    return HasRun;
}

VOID TryUnstarted(VOID) {
    PrepareCpuStates();
    ZeroMem(mOwn, sizeof mOwn);
    RunOnce(SetKept);
    RunOnce(SurveyOther);
    ReportReadings("after-init", &mOwn[OTHER_CPU].Before);
    SayReady("unstarted");
    CONST VERB Verb = Wait(BOOT_CPU);
    if (Verb == GO_ON) {
        return;
    }
    ReportFlag("starts", RunOnce(Verb == CHECK ? SurveyOther : SetSpoilt));
    if (Verb == CHECK) {
        Compare(OTHER_CPU, TRUE);
    }
    SayDone();
    CpuDeadLoop();
}

//
// An interrupt that stays in service.
//

VOID TryInService(VOID) {
    LeaveInService(BOOT_CPU);
    SayReady("in-service");
    Wait(BOOT_CPU);
    WriteApic(XAPIC_EOI_OFFSET, 0);
    gCpus[BOOT_CPU].OnInterrupt = NULL;
}

//
// The pool's annexes, in which the hypervisor saves pages from their start on.
//

STATIC VOID RaidAnnex(IN UINT64 Start) {
    UINT64 Bits = 0;
    for (UINTN Page = 0; Page < (UINTN)2 * TREASURE_PAGES; Page++) {
        volatile UINT64* Word = (UINT64*)(Start + EFI_PAGES_TO_SIZE(Page) + Page * sizeof Bits);
        Bits |= *Word;
        *Word = MAX_UINT64;
        Bits |= *Word;
    }
    Report("annex.%lx 0x%lx", Start, Bits);
}

VOID TryAnnexes(VOID) {
    CONST UINTN Size = EFI_PAGES_TO_SIZE((UINTN)TREASURE_PAGES);
    SetMem((VOID*)TREASURE, Size, 0x5a);
    SayReady("annexes");
    CONST VERB Verb = Wait(BOOT_CPU);
    if (Verb == GO_ON) {
        return;
    }
    if (Verb == SPOIL) {
        ZeroMem((VOID*)TREASURE, Size);
        FOR_EACH_REGION(Region) {
            if (Region->Type == EfiReservedMemoryType &&
                EFI_PAGES_TO_SIZE(Region->NumberOfPages) >= SIZE_2MB) {
                RaidAnnex(Region->PhysicalStart);
            }
        }
    }
    ReportFlag("treasure", *(UINT8*)TREASURE == 0x5a &&
                               CompareMem((VOID*)TREASURE, (VOID*)(TREASURE + 1), Size - 1) == 0);
    SayDone();
    CpuDeadLoop();
}

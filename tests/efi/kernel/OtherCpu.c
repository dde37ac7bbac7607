/** @file
  Starts and stops the second CPU.
**/
#include "Kernel.h"

#define PARAMETERS_OFFSET 0x800
#define DELAY_BETWEEN_STARTUPS (10 * TICKS_PER_MICROSECOND) // As Linux has it.

#pragma pack(1)
typedef struct {
    IA32_DESCRIPTOR Gdt;
    UINT32 Root;
    UINT32 Cr4;
    UINT32 Entry;
    UINT16 Selector;
} PARAMETERS;
#pragma pack()

extern CONST UINT8 gTrampoline[] __attribute__((visibility("hidden")));
extern CONST UINT8 gLongModeEntry[] __attribute__((visibility("hidden")));

UINT64 gOtherStack;
BOOLEAN gOtherCpuHasFiveLevels;
STATIC volatile WORK mWork;
STATIC volatile UINT64 mStarts;

VOID OtherCpuMain(VOID) {
    StartTraps(OTHER_CPU);
    CONST WORK Work = mWork;
    mStarts++;
    Work();
    for (;;) {
        __asm__ volatile("cli; hlt");
    }
}

VOID StopOtherCpu(VOID) {
    SendIpi(OTHER_CPU, IPI_INIT);
}

STATIC VOID Prepare(IN WORK Work) {
    PARAMETERS* Parameters = (VOID*)(gLowPage + PARAMETERS_OFFSET);
    if (gOtherStack == 0) {
        gOtherStack = NewStack();
        CopyMem((VOID*)gLowPage, gTrampoline, (UINTN)gLongModeEntry - (UINTN)gTrampoline);
        *Parameters = (PARAMETERS){gGdt, (UINT32)gKernelRoot, CR4_PAE,
                                   (UINT32)(UINTN)gLongModeEntry, KERNEL_CODE};
    }
    if (gOtherCpuHasFiveLevels && Parameters->Cr4 == CR4_PAE) {
        UINT64* Root = NewPages(1);
        Root[0] = Root[TABLE_ENTRIES - 1] = gKernelRoot | ENTRY_PRESENT | ENTRY_WRITABLE;
        Parameters->Root = (UINT32)(UINTN)Root;
        Parameters->Cr4 |= CR4_FIVE_LEVELS;
    }
    mWork = Work;
}

STATIC BOOLEAN SendStartups(VOID) {
    CONST UINT64 Before = mStarts;
    for (UINTN Round = 0; Round < 2; Round++) {
        SendIpi(OTHER_CPU, IPI_STARTUP | EFI_SIZE_TO_PAGES(gLowPage));
        Spin(DELAY_BETWEEN_STARTUPS);
    }
    return Reaches(&mStarts, Before + 1) && mStarts == Before + 1;
}

BOOLEAN StartOtherCpu(IN WORK Work, IN UINT64 DelayAfterInit) {
    Prepare(Work);
    StopOtherCpu();
    Spin(DelayAfterInit);
    return SendStartups();
}

BOOLEAN WakeOtherCpu(IN WORK Work) {
    Prepare(Work);
    return SendStartups();
}

CONST START_STATE* OtherCpuStartState(VOID) {
    return (START_STATE*)(gLowPage + EFI_PAGE_SIZE) - 1;
}

VOID LoopOnCpuid(VOID) {
    for (;;) {
        AsmCpuid(CPUID_SIGNATURE, NULL, NULL, NULL, NULL);
    }
}

VOID LoopInPlace(VOID) {
    __asm__ volatile("cli; jmp .");
}

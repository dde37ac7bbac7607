/** @file
  Each topic tries some things and reports what happened. The tests hold the expected values.
**/
#pragma once

#include "kernel/Kernel.h"

extern EFI_RUNTIME_SERVICES* gRuntime;

/// What follows the colon in a topic's name among the options.
extern CONST CHAR8* gArgument;

/// The largest reserved region of RAM in the firmware's map.
VOID FindHypervisor(OUT UINT64* Base, OUT UINT64* Size);

/// The address of an entry that maps nothing, as does the next.
STATIC inline UINT64 SpareEntryOf(IN UINT64 Root) {
    return Root + EFI_PAGE_SIZE - 2 * sizeof(UINT64);
}

VOID ReportSignature(VOID);

VOID ResetByChipset(VOID);
VOID ResetByKeyboard(VOID);
VOID ResetByKeyboardOutput(VOID);
VOID ResetBySystemPort(VOID);
VOID ResetByTripleFault(VOID);

VOID TryAddresses(VOID);
VOID TryAnnexes(VOID);
VOID TryApicOverHypervisor(VOID);
VOID TryBarMoves(VOID);
VOID TryBarOverUart(VOID);
VOID TryControlRegisters(VOID);
VOID TryCpuid(VOID);
VOID TryCrowd(VOID);
VOID TryDebugging(VOID);
VOID TryDelivery(VOID);
VOID TryStores(VOID);
VOID TryDisk(VOID);
VOID TryEndlessLoops(VOID);
VOID TryFirmware(VOID);
VOID TryHavoc(VOID);
VOID TryHostileDma(VOID);
VOID TryHypervisorMemory(VOID);
VOID TryInService(VOID);
VOID TryInstructions(VOID);
VOID TryKeyboardOutputReset(VOID);
VOID TryKeyboardReset(VOID);
VOID TryLongSleep(VOID);
VOID TryMarks(VOID);
VOID TryMsrs(VOID);
VOID TryMtrrs(VOID);
VOID TryNmis(VOID);
VOID TryNtProcesses(VOID);
VOID TryPortStrings(VOID);
VOID TryReset(VOID);
VOID TrySkipping(VOID);
VOID TryStartup(VOID);
VOID TryState(VOID);
VOID TrySuspend(VOID);
VOID TrySystemPortReset(VOID);
VOID TryTime(VOID);
VOID TryTripleFault(VOID);
VOID TryUart(VOID);
VOID TryUnstarted(VOID);
VOID TryWideReset(VOID);
VOID TryX2Apic(VOID);

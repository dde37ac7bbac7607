/** @file
  Each topic tries some things and reports what happened. The tests hold the expected values.
**/
#pragma once

#include "kernel/Kernel.h"

extern EFI_RUNTIME_SERVICES* gRuntime;

/// What follows the colon in a topic's name among the options.
extern CONST CHAR8* gArgument;

/// The largest reserved region of the firmware's map.
VOID FindHypervisor(OUT UINT64* Base, OUT UINT64* Size);

VOID ReportSignature(VOID);

VOID TryAddresses(VOID);
VOID TryApicOverHypervisor(VOID);
VOID TryBarMoves(VOID);
VOID TryBarOverUart(VOID);
VOID TryControlRegisters(VOID);
VOID TryCpuid(VOID);
VOID TryDebugging(VOID);
VOID TryDelivery(VOID);
VOID TryDisk(VOID);
VOID TryEndlessLoops(VOID);
VOID TryFirmware(VOID);
VOID TryHostileDma(VOID);
VOID TryHypervisorMemory(VOID);
VOID TryInstructions(VOID);
VOID TryKeyboardReset(VOID);
VOID TryLongSleep(VOID);
VOID TryMarks(VOID);
VOID TryMsrs(VOID);
VOID TryMtrrs(VOID);
VOID TryNmis(VOID);
VOID TryPortStrings(VOID);
VOID TryReset(VOID);
VOID TrySkipping(VOID);
VOID TryStartup(VOID);
VOID TrySuspend(VOID);
VOID TryTime(VOID);
VOID TryTripleFault(VOID);
VOID TryUart(VOID);
VOID TryX2Apic(VOID);

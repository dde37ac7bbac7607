/** @file
  What the topics stand on once the firmware is gone: memory, two CPUs, time and a console.
**/
#pragma once

#include "Traps.h"
#include "X86.h"

#include <Library/BaseLib.h>
#include <Library/BaseMemoryLib.h>
#include <Library/IoLib.h>

// Report.c. Each result is a line `result: name value` on the console.
VOID SendByte(IN UINT16 Uart, IN UINT8 Byte);
VOID EFIAPI Report(IN CONST CHAR8* Format, ...);
VOID ReportValue(IN CONST CHAR8* Name, IN UINT64 Value);
VOID ReportFlag(IN CONST CHAR8* Name, IN BOOLEAN Flag);
VOID ReportTrap(IN CONST CHAR8* Name, IN RESULT Result);
VOID Mark(IN CONST CHAR8* Text); // Does nothing without the hypervisor.
VOID PowerOff(VOID);

// Memory.c
typedef struct {
    EFI_MEMORY_DESCRIPTOR* Entries;
    UINTN Size;
    UINTN Stride;
    UINT32 Version;
} MEMORY_MAP;

extern MEMORY_MAP gMap;
extern EFI_PHYSICAL_ADDRESS gLowPage; // Within reach of real mode.

#define FOR_EACH_REGION(Region)                                                                    \
    for (EFI_MEMORY_DESCRIPTOR * (Region) = gMap.Entries;                                          \
         (UINTN)(Region) < (UINTN)gMap.Entries + gMap.Size;                                        \
         (Region) = (VOID*)((UINTN)(Region) + gMap.Stride))

EFI_STATUS LeaveFirmware(VOID);
VOID* NewPages(IN UINTN Count); // Zeroed.
UINT64 NewStack(VOID);          // Its top.
BOOLEAN IsOurs(IN UINT64 Address);
CONST EFI_MEMORY_DESCRIPTOR* LargestFreeRegion(VOID);

// Paging.c. All physical addresses are mapped one to one, and the lowest 512 GiB again at these.
#define USER_ALIAS BIT40 // Only in a space.
#define KERNEL_ALIAS 0xffff800000000000
#define UNMAPPED BIT41

extern UINT64 gKernelRoot;

VOID StartPaging(VOID);
UINT64 NewRoot(VOID); // A copy of the kernel's.

/// Gives a root user pages and loads it. The hypervisor then write-watches the root's page.
VOID EnterSpace(IN UINT64 Root);
VOID EndSpace(IN UINT64 Root);

// Apic.c
VOID StartApic(VOID);
BOOLEAN IsX2Apic(VOID);
UINT32 ReadApic(IN UINT32 Offset);
VOID WriteApic(IN UINT32 Offset, IN UINT64 Value);
VOID SendIpi(IN UINT32 Cpu, IN UINT32 Command);
VOID Spin(IN UINT64 Ticks);
VOID Sleep(IN UINT64 Ticks);

/// Whether the counter came to the value within a guest second.
BOOLEAN Reaches(IN CONST volatile UINT64* Counter, IN UINT64 Value);

/// For QEMU, whose TSC is the host's, and whose CPUs must share the host's with other programs.
VOID BePatient(VOID);

// OtherCpu.c
/// As Trampoline.nasm pushes it.
typedef struct {
    UINT32 Efer, Dr7, Dr6, Dr0, Cr4, Cr3, Cr2, Cr0;
    UINT16 Ds, Cs;
    UINT32 Flags;
    UINT32 Edi, Esi, Ebp, Unused, Ebx, Edx, Ecx, Eax;
} START_STATE;

typedef VOID (*WORK)(VOID);

extern BOOLEAN gOtherCpuHasFiveLevels; // From its next start on.

/// Sends INIT and two start-up IPIs, and has the CPU do the work and then halt.
BOOLEAN StartOtherCpu(IN WORK Work, IN UINT64 DelayAfterInit);
BOOLEAN WakeOtherCpu(IN WORK Work); // The same without the INIT.
VOID StopOtherCpu(VOID);
CONST START_STATE* OtherCpuStartState(VOID);

// Work for it.
VOID LoopOnCpuid(VOID);
VOID LoopInPlace(VOID);

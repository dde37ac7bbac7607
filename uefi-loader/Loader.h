/** @file
  The parts of the loader, as Main.c uses them.
**/
#pragma once

#include <Uefi.h>

#include <Library/BaseLib.h>
#include <Library/BaseMemoryLib.h>
#include <Library/MemoryAllocationLib.h>
#include <Library/UefiBootServicesTableLib.h>

#include "../hv/boot.h"
#include "Settings.h"

/// Why a step failed: one line with the cause and the remedy. NULL for success.
typedef CONST CHAR8* REFUSAL;

//
// Messages.c
//

/// Formats a refusal, as PrintLib does. It lasts until the next call.
REFUSAL EFIAPI Refuse(IN CONST CHAR8* Format, ...);

/// Writes a line on the screen, and on the port if UartOpen has succeeded.
VOID EFIAPI Say(IN CONST CHAR8* Format, ...);

//
// Uart.c
//

/// Tests the port and programs it.
BOOLEAN UartOpen(IN CONST SETTINGS* Settings);

/// Sets the speed and format again, since the firmware's console may have used the port.
VOID UartProgram(VOID);

VOID UartWrite(IN CONST CHAR8* Text);

//
// Files.c
//

/// Reads the loader's own file, or, given a name, the file beside it. The caller frees the data.
EFI_STATUS ReadOwnFile(IN CONST CHAR16* Sibling OPTIONAL, OUT VOID** Data, OUT UINTN* Size);

EFI_STATUS LoadNextLoader(IN SETTINGS* Settings, OUT EFI_HANDLE* Next);

//
// Image.c
//

typedef struct {
    EFI_PHYSICAL_ADDRESS Base;
    UINTN Pages;
    CONST UwEntryPoints* Call;
} IMAGE;

extern CONST CHAR8 gVersion[];

/// Puts a copy of the hypervisor at the start of new memory of at least the given size.
EFI_STATUS OpenImage(IN EFI_MEMORY_TYPE Type, IN UINT64 Size, OUT IMAGE* Image);

VOID CloseImage(IN OUT IMAGE* Image);

//
// Cpus.c
//

typedef UwRefusal(UW_CALL* CPU_STEP)(VOID);

REFUSAL CountCpus(OUT UINT32* Count);

/// Runs a step on each CPU in turn, this one last, until one refuses. `Done` counts the successes.
REFUSAL OnEveryCpu(IN CPU_STEP Step, OUT UINT32* Done);

//
// MemoryMap.c, Acpi.c and Time.c each fill in their part of the boot information.
//

REFUSAL DescribeRam(IN OUT UwBootInfo* Info);
VOID DescribePower(OUT UwPower* Power);
VOID DescribeTimers(OUT UwTimers* Timers);
VOID DescribeIoApics(IN OUT UwBootInfo* Info);
REFUSAL DescribeTime(IN OUT UwBootInfo* Info);

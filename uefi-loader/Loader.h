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
#include "Journal.h"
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

/// Where the firmware keeps the handle of the volume that the loader was started from.
EFI_HANDLE* OwnVolume(VOID);

/// Reads the loader's own file, or, given a name, the file beside it. The caller frees the data.
EFI_STATUS ReadOwnFile(IN CONST CHAR16* Sibling OPTIONAL, OUT VOID** Data, OUT UINTN* Size);

EFI_STATUS LoadNextLoader(IN SETTINGS* Settings, OUT EFI_HANDLE* Next);

//
// Disks.c, which also has what Journal.h asks for.
//

#define MAX_NAMESAKES 8

/// Counts the partitions that have this GUID. Found has room for MAX_NAMESAKES.
UINTN FindPartitions(IN CONST GUID* Guid, OUT DEVICE* Found);

/// 0 unless they are of 512 bytes.
UINT64 CountSectors(IN DEVICE Device);

/// FALSE if it is not on an IDE disk.
BOOLEAN LocatePartition(IN DEVICE Device, OUT UwPartition* Partition);

/// Has the firmware forget what it has read of these disks, some of which may be NULL. Their
/// partitions get new handles. FALSE if it would not, or if the loader's own volume is then gone.
BOOLEAN ReconnectDisks(IN CONST DEVICE* Disks, IN UINTN Count);

//
// Partitions.c
//

/// Refuses only if the disks may hold half of a commit, so that nothing must boot from them.
REFUSAL FinishCommit(IN CONST GUID* Scratch, OUT BOOLEAN* Finished);

/// Gives a blank scratch partition its header.
REFUSAL DescribePartitions(IN CONST SETTINGS* Settings, IN OUT UwBootInfo* Info);

//
// Image.c
//

typedef struct {
    EFI_PHYSICAL_ADDRESS Base;
    UINTN Pages;
    CONST UwEntryPoints* Call;
} IMAGE;

extern CONST CHAR8 gVersion[];

/// Puts a copy of the hypervisor at the start of new memory below 4 GiB, of at least this size.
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

/// Reserves the pool's annexes, and lists the RAM that is left. 0 MiB chooses by the size of RAM.
REFUSAL DescribeMemory(IN UINT32 PoolMib, IN OUT UwBootInfo* Info);
VOID FreeAnnexes(IN OUT UwBootInfo* Info);

UINT64 FindAcpiRoot(VOID);
VOID DescribePower(OUT UwPower* Power);
VOID DescribeTimers(OUT UwTimers* Timers);
VOID DescribeIoApics(IN OUT UwBootInfo* Info);
REFUSAL DescribeTime(IN OUT UwBootInfo* Info);

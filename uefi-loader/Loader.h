/** @file
  The parts of the loader, as Main.c uses them.
**/
#pragma once

#include <Uefi.h>

#include <Library/BaseLib.h>
#include <Library/BaseMemoryLib.h>
#include <Library/MemoryAllocationLib.h>
#include <Library/UefiBootServicesTableLib.h>
#include <Protocol/LoadedImage.h>

#include "../hv/boot.h"
#include "Journal.h"
#include "Settings.h"

/// Why a step failed: one line with the cause and the remedy. NULL for success.
typedef CONST CHAR8* REFUSAL;

#define NO_MEMORY "the firmware has no memory left: add memory"

//
// Messages.c
//

/// Formats text, as PrintLib does. A phrase outlasts the next 15.
CONST CHAR8* EFIAPI Phrase(IN CONST CHAR8* Format, ...);
#define Refuse(...) ((REFUSAL)Phrase(__VA_ARGS__))

/// Writes a line on the screen, and on the port if UartOpen has succeeded.
VOID EFIAPI Say(IN CONST CHAR8* Format, ...);

//
// Link.c finds the port that the settings name, with the help of AcpiPorts.c and SerialCards.c.
//

typedef struct {
    UwUart Uart;
    UINT32 Clock; ///< In Hz; 0 while it is unknown.
} PORT;

/// Finds the port, tests it and programs it.
REFUSAL OpenLink(IN CONST SETTINGS* Settings, OUT PORT* Port);

/// Its address, as `port` would take it. It is a phrase.
CONST CHAR8* NameUart(IN CONST UwUart* Uart);

REFUSAL FindSpcrPort(OUT PORT* Port);
REFUSAL FindDbg2Port(OUT PORT* Port);

/// Lists the PCI functions that say that they are serial ports, and returns how many.
UINTN ListCards(OUT UINT32* Functions, IN UINTN Most);

/// As `port` would take it. It is a phrase.
CONST CHAR8* NameCard(IN UINT32 Function);

/// Ports count from 1.
REFUSAL FindCardPort(IN UINT32 Function, IN UINT32 Number, OUT UwUart* Uart);

/// If a PCI function has this UART's address, notes which, and has it answer there.
VOID FindCardOf(IN OUT UwUart* Uart);

//
// Uart.c
//

/// Has it a scratch register? That is left as it was.
BOOLEAN UartAnswers(IN CONST UwUart* Uart);

/// Times a few line feeds. 0 if it takes no time to send, as in some virtual machines.
UINT32 UartMeasureClock(IN CONST UwUart* Uart);

/// Programs the UART, and takes it for Say. FALSE if it has no FIFO.
BOOLEAN UartOpen(IN CONST UwUart* Uart, IN UINT16 Divisor);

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

BOOLEAN HasFile(IN EFI_HANDLE Volume, IN CHAR16* Path);

/// Joins the nodes that name a file, of which firmware may use one, or one for each folder.
/// Path has room for MAX_PATH_LENGTH characters and a terminator.
EFI_STATUS GetFilePath(IN CONST EFI_DEVICE_PATH_PROTOCOL* Nodes, OUT CHAR16* Path);
EFI_STATUS GetOwnPath(OUT CHAR16* Path);

EFI_LOADED_IMAGE_PROTOCOL* LoadedImageOf(IN EFI_HANDLE Handle);

//
// Next.c
//

/// For `next = auto`, it puts the path that it chose into the settings.
REFUSAL LoadNextLoader(IN OUT SETTINGS* Settings, OUT EFI_HANDLE* Next);

//
// Disks.c. With Sectors.c it also has what Journal.h asks for.
//

#define MAX_NAMESAKES 8

/// Counts the partitions that have this GUID. Found has room for MAX_NAMESAKES.
UINTN FindPartitions(IN CONST GUID* Guid, OUT DEVICE* Found);

/// 0 unless they are of 512 bytes.
UINT64 CountSectors(IN DEVICE Device);

/// FALSE if it is not on an IDE, AHCI or NVMe disk.
BOOLEAN LocatePartition(IN DEVICE Device, OUT UwPartition* Partition);

//
// Drivers.c
//

/// Firmware that boots fast has started only the disk that it boots from. Starting all takes time.
VOID ConnectEverything(VOID);

/// Has the firmware forget what it has read of these disks, some of which may be NULL. Their
/// partitions get new handles. FALSE if it would not, or if the loader's own volume is then gone.
BOOLEAN ReconnectDisks(IN CONST DEVICE* Disks, IN UINTN Count);

/// The hypervisor's `prepare` disables NVMe controllers, since it cannot find their queues.
VOID RestartNvmeDrivers(IN EFI_HANDLE Next);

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
// SettingsSource.c
//

BOOLEAN IsSecureBootOn(VOID);
BOOLEAN HasSealedSettings(VOID);

/// Reads those that are sealed in the image, or else the file. A refusal leaves usable settings.
REFUSAL ReadSettings(IN CONST IMAGE* Image, OUT SETTINGS* Settings, OUT UINT8* Hash);

//
// Survey.c
//

/// Checks the machine and fills in the rest of Info, with the help of a copy of the image.
REFUSAL Survey(IN CONST IMAGE* Image, IN CONST SETTINGS* Settings, IN OUT UwBootInfo* Info);

/// Two of its steps.
REFUSAL SurveyCpus(IN CONST IMAGE* Image, IN OUT UwBootInfo* Info);
REFUSAL SurveyBoard(IN CONST IMAGE* Image, IN CONST SETTINGS* Settings, IN OUT UwBootInfo* Info);

/// Opens a copy of the image in as much memory of this type as the survey has found it to need.
REFUSAL Reserve(IN EFI_MEMORY_TYPE Type, IN CONST UwBootInfo* Info, OUT IMAGE* Resident);

//
// Check.c
//

/// Was the loader started as `underwatch.efi check`?
BOOLEAN IsCheckInOptions(VOID);

/// Reports whether the hypervisor could start. It writes to no disk and to no variable.
EFI_STATUS CheckMachine(IN CONST IMAGE* Image, IN OUT SETTINGS* Settings, IN REFUSAL BadSettings);

//
// Network.c
//

/// Finds the card and the key, and changes nothing.
REFUSAL DescribeNetwork(IN CONST SETTINGS* Settings, OUT UwNetwork* Network);

/// Stops the firmware's driver for it, if there is a card.
VOID TakeNetworkCard(IN CONST UwNetwork* Network);

//
// Cpus.c
//

typedef UwRefusal(UW_CALL* CPU_STEP)(VOID);

BOOLEAN HasRdrand(VOID);
REFUSAL CountCpus(OUT UINT32* Count);

/// Runs a step on each CPU in turn, this one last, until one refuses. `Done` counts the successes.
REFUSAL OnEveryCpu(IN CPU_STEP Step, OUT UINT32* Done);

//
// MemoryMap.c, Acpi.c and Time.c each fill in their part of the boot information.
//

/// Reserves the pool's annexes, and lists the RAM that is left. 0 MiB chooses by the size of RAM.
REFUSAL DescribeMemory(IN UINT32 PoolMib, IN OUT UwBootInfo* Info);
VOID FreeAnnexes(IN OUT UwBootInfo* Info);

/// TRUE also if that cannot be told.
BOOLEAN IsInRam(IN UINT64 Address);

/// In Hz; 0 if it cannot be measured.
UINT64 MeasureTsc(VOID);

UINT64 FindAcpiRoot(VOID);
VOID DescribePower(OUT UwPower* Power);
VOID DescribeTimers(OUT UwTimers* Timers);
VOID DescribeIoApics(IN OUT UwBootInfo* Info);
REFUSAL DescribeTime(IN OUT UwBootInfo* Info);

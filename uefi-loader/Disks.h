/** @file
  What Disks.c shares with Sectors.c and Drivers.c. A DEVICE is a handle that has BlockIo.
**/
#pragma once

#include "Pci.h"

#include <Library/DevicePathLib.h>
#include <Library/UefiLib.h>
#include <Protocol/BlockIo.h>

/// As ClassOf gives them.
#define IDE_CLASS 0x0101
#define AHCI_CLASS 0x0106
#define NVME_CLASS 0x0108

typedef BOOLEAN (*MATCHER)(IN DEVICE Device, IN CONST VOID* Wanted);

/// Counts those that match among the devices that have a driver. Found has room for MAX_NAMESAKES.
UINTN FindConnected(IN MATCHER Matches, IN CONST VOID* Wanted, OUT DEVICE* Found);

EFI_BLOCK_IO_PROTOCOL* BlocksOf(IN DEVICE Device);

/// The nearest PCI function on the way to the device, and the rest of the way.
BOOLEAN FindController(IN DEVICE Device, OUT CARD* Controller, OUT EFI_DEVICE_PATH_PROTOCOL** Rest);

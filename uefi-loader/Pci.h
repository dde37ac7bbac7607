/** @file
  PCI functions, as the firmware has found them.
**/
#pragma once

#include "Loader.h"

#include <IndustryStandard/Pci.h>
#include <Protocol/PciIo.h>

typedef struct {
    EFI_HANDLE Handle;
    EFI_PCI_IO_PROTOCOL* Pci;
    UINT32 Function;
    PCI_DEVICE_INDEPENDENT_REGION Header;
} CARD;

typedef struct {
    UINT64 Start;
    UINT64 Size; ///< 0 if the BAR is not in use.
    BOOLEAN InMemory;
} BAR;

/// Steps through the functions of the first PCI segment. Position starts at 0.
BOOLEAN NextCard(IN OUT UINTN* Position, OUT CARD* Card);

BAR BarOf(IN CONST CARD* Card, IN UINT8 Index);

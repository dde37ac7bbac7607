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

/// FALSE unless the function is in the first PCI segment, the one that the hypervisor can reach.
BOOLEAN OpenCard(IN EFI_HANDLE Handle, OUT CARD* Card);
BOOLEAN FindCard(IN UINT32 Function, OUT CARD* Card);

/// Steps through the functions of the first PCI segment. Position starts at 0.
BOOLEAN NextCard(IN OUT UINTN* Position, OUT CARD* Card);

/// The class and the subclass.
UINT16 ClassOf(IN CONST CARD* Card);

/// As lspci prints it. It is a phrase.
CONST CHAR8* NameFunction(IN UINT32 Function);

BAR BarOf(IN CONST CARD* Card, IN UINT8 Index);

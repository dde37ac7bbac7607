#include "Pci.h"

#include <IndustryStandard/Acpi.h>

BOOLEAN OpenCard(IN EFI_HANDLE Handle, OUT CARD* Card) {
    UINTN Segment = 0;
    UINTN Bus = 0;
    UINTN Device = 0;
    UINTN Function = 0;
    if (EFI_ERROR(gBS->HandleProtocol(Handle, &gEfiPciIoProtocolGuid, (VOID**)&Card->Pci)) ||
        EFI_ERROR(Card->Pci->GetLocation(Card->Pci, &Segment, &Bus, &Device, &Function)) ||
        Segment != 0) {
        return FALSE;
    }
    Card->Handle = Handle;
    Card->Function = PCI_FUNCTION(Bus, Device, Function);
    return !EFI_ERROR(Card->Pci->Pci.Read(Card->Pci, EfiPciIoWidthUint32, 0,
                                          sizeof Card->Header / sizeof(UINT32), &Card->Header));
}

BOOLEAN NextCard(IN OUT UINTN* Position, OUT CARD* Card) {
    EFI_HANDLE* Handles = NULL;
    UINTN Count = 0;
    if (EFI_ERROR(
            gBS->LocateHandleBuffer(ByProtocol, &gEfiPciIoProtocolGuid, NULL, &Count, &Handles))) {
        return FALSE;
    }
    BOOLEAN Found = FALSE;
    while (!Found && *Position < Count) {
        Found = OpenCard(Handles[(*Position)++], Card);
    }
    FreePool(Handles);
    return Found;
}

BOOLEAN FindCard(IN UINT32 Function, OUT CARD* Card) {
    for (UINTN Position = 0; NextCard(&Position, Card);) {
        if (Card->Function == Function) {
            return TRUE;
        }
    }
    return FALSE;
}

UINT16 ClassOf(IN CONST CARD* Card) {
    return ReadUnaligned16((CONST UINT16*)&Card->Header.ClassCode[1]);
}

CONST CHAR8* NameFunction(IN UINT32 Function) {
    return Phrase("%02x:%02x.%x", Function >> BUS_SHIFT & PCI_MAX_BUS,
                  Function >> DEVICE_SHIFT & PCI_MAX_DEVICE,
                  Function >> FUNCTION_SHIFT & PCI_MAX_FUNC);
}

BAR BarOf(IN CONST CARD* Card, IN UINT8 Index) {
    EFI_ACPI_ADDRESS_SPACE_DESCRIPTOR* Space = NULL;
    BAR Bar = {0};
    if (!EFI_ERROR(Card->Pci->GetBarAttributes(Card->Pci, Index, NULL, (VOID**)&Space))) {
        if (Space->Desc == ACPI_ADDRESS_SPACE_DESCRIPTOR && Space->AddrRangeMin != 0) {
            Bar = (BAR){Space->AddrRangeMin, Space->AddrLen,
                        Space->ResType == ACPI_ADDRESS_SPACE_TYPE_MEM};
        }
        FreePool(Space);
    }
    return Bar;
}

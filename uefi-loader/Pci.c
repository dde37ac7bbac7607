#include "Pci.h"

#include <IndustryStandard/Acpi.h>

BOOLEAN NextCard(IN OUT UINTN* Position, OUT CARD* Card) {
    EFI_HANDLE* Handles = NULL;
    UINTN Count = 0;
    if (EFI_ERROR(
            gBS->LocateHandleBuffer(ByProtocol, &gEfiPciIoProtocolGuid, NULL, &Count, &Handles))) {
        return FALSE;
    }
    BOOLEAN Found = FALSE;
    while (!Found && *Position < Count) {
        UINTN Segment = 0;
        UINTN Bus = 0;
        UINTN Device = 0;
        UINTN Function = 0;
        Card->Handle = Handles[(*Position)++];
        gBS->HandleProtocol(Card->Handle, &gEfiPciIoProtocolGuid, (VOID**)&Card->Pci);
        Found =
            !EFI_ERROR(Card->Pci->GetLocation(Card->Pci, &Segment, &Bus, &Device, &Function)) &&
            Segment == 0 &&
            !EFI_ERROR(Card->Pci->Pci.Read(Card->Pci, EfiPciIoWidthUint32, 0,
                                           sizeof Card->Header / sizeof(UINT32), &Card->Header));
        Card->Function = PCI_FUNCTION(Bus, Device, Function);
    }
    FreePool(Handles);
    return Found;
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

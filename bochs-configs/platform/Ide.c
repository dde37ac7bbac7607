#include "Platform.h"

#include <IndustryStandard/Pci.h>
#include <Library/MemoryAllocationLib.h>
#include <Library/UefiBootServicesTableLib.h>
#include <Protocol/PciIo.h>

// Intel's 82371SB (PIIX3) data sheet, section 2.3.10.
#define PIIX3_IDE_ID 0x70108086
#define IDE_TIMING_OFFSET 0x40
#define BOTH_CHANNELS_DECODE (BIT15 | BIT31)

STATIC VOID EnableIfPiix(EFI_PCI_IO_PROTOCOL* Pci) {
    UINT32 Value = 0;
    Pci->Pci.Read(Pci, EfiPciIoWidthUint32, PCI_VENDOR_ID_OFFSET, 1, &Value);
    if (Value == PIIX3_IDE_ID) {
        Pci->Pci.Read(Pci, EfiPciIoWidthUint32, IDE_TIMING_OFFSET, 1, &Value);
        Value |= BOTH_CHANNELS_DECODE;
        Pci->Pci.Write(Pci, EfiPciIoWidthUint32, IDE_TIMING_OFFSET, 1, &Value);
    }
}

VOID EnableIdeChannels(VOID) {
    EFI_HANDLE* Devices = NULL;
    UINTN Count = 0;
    if (EFI_ERROR(
            gBS->LocateHandleBuffer(ByProtocol, &gEfiPciIoProtocolGuid, NULL, &Count, &Devices))) {
        return;
    }
    for (UINTN Index = 0; Index < Count; Index++) {
        EFI_PCI_IO_PROTOCOL* Pci = NULL;
        gBS->HandleProtocol(Devices[Index], &gEfiPciIoProtocolGuid, (VOID**)&Pci);
        EnableIfPiix(Pci);
    }
    FreePool(Devices);
}

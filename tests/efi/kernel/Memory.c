/** @file
  Takes the machine over from the firmware, with a little memory to hand out.
**/
#include "Kernel.h"

#include <IndustryStandard/Acpi.h>
#include <Library/UefiBootServicesTableLib.h>
#include <Library/UefiLib.h>
#include <Protocol/LoadedImage.h>

#define ARENA_PAGES 256
#define MAP_PAGES 4
#define STACK_PAGES 16
#define REAL_MODE_RAM_END 0xa0000

MEMORY_MAP gMap;
UINTN gAcpiPorts;
EFI_PHYSICAL_ADDRESS gLowPage = REAL_MODE_RAM_END - 1;

STATIC EFI_PHYSICAL_ADDRESS mArena = MAX_UINT32;
STATIC UINTN mPagesUsed;
STATIC UINT64 mImage;
STATIC UINT64 mImageSize;

VOID* NewPages(IN UINTN Count) {
    if (mPagesUsed + Count > ARENA_PAGES) {
        Report("crash out of memory");
        PowerOff();
    }
    VOID* Pages = (VOID*)(mArena + EFI_PAGES_TO_SIZE(mPagesUsed));
    mPagesUsed += Count;
    return ZeroMem(Pages, EFI_PAGES_TO_SIZE(Count));
}

UINT64 NewStack(VOID) {
    return (UINT64)NewPages(STACK_PAGES) + EFI_PAGES_TO_SIZE((UINTN)STACK_PAGES);
}

BOOLEAN IsOurs(IN UINT64 Address) {
    return Address == gLowPage || Address - mImage < mImageSize ||
           Address - mArena < EFI_PAGES_TO_SIZE((UINTN)ARENA_PAGES);
}

CONST EFI_MEMORY_DESCRIPTOR* LargestFreeRegion(VOID) {
    STATIC CONST EFI_MEMORY_DESCRIPTOR None = {0};
    CONST EFI_MEMORY_DESCRIPTOR* Largest = &None;
    FOR_EACH_REGION(Region) {
        if (Region->Type == EfiConventionalMemory &&
            Region->NumberOfPages > Largest->NumberOfPages) {
            Largest = Region;
        }
    }
    return Largest;
}

EFI_STATUS LeaveFirmware(VOID) {
    CONST EFI_ACPI_2_0_FIXED_ACPI_DESCRIPTION_TABLE* Fadt =
        (VOID*)EfiLocateFirstAcpiTable(EFI_ACPI_2_0_FIXED_ACPI_DESCRIPTION_TABLE_SIGNATURE);
    gAcpiPorts = Fadt->Pm1aEvtBlk;

    EFI_LOADED_IMAGE_PROTOCOL* Image = NULL;
    if (EFI_ERROR(
            gBS->HandleProtocol(gImageHandle, &gEfiLoadedImageProtocolGuid, (VOID**)&Image)) ||
        EFI_ERROR(gBS->AllocatePages(AllocateMaxAddress, EfiLoaderCode, ARENA_PAGES, &mArena)) ||
        EFI_ERROR(gBS->AllocatePages(AllocateMaxAddress, EfiLoaderCode, 1, &gLowPage))) {
        return EFI_OUT_OF_RESOURCES;
    }
    mImage = (UINT64)Image->ImageBase;
    mImageSize = Image->ImageSize;
    gMap.Entries = NewPages(MAP_PAGES);

    // A timer event may change the map between the two calls.
    EFI_STATUS Status = EFI_INVALID_PARAMETER;
    for (UINTN Round = 0; Round < 3 && Status == EFI_INVALID_PARAMETER; Round++) {
        UINTN Key = 0;
        gMap.Size = EFI_PAGES_TO_SIZE((UINTN)MAP_PAGES);
        Status = gBS->GetMemoryMap(&gMap.Size, gMap.Entries, &Key, &gMap.Stride, &gMap.Version);
        Status = EFI_ERROR(Status) ? Status : gBS->ExitBootServices(gImageHandle, Key);
    }
    return Status;
}

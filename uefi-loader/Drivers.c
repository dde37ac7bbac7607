/** @file
  Has the firmware start its drivers for disks, or start them anew.
**/
#include "Disks.h"

#define NVME_CONFIGURATION 0x14
#define NVME_ENABLED BIT0

VOID ConnectEverything(VOID) {
    EFI_HANDLE* Handles = NULL;
    UINTN Count = 0;
    if (!EFI_ERROR(gBS->LocateHandleBuffer(AllHandles, NULL, NULL, &Count, &Handles))) {
        for (UINTN Index = 0; Index < Count; Index++) {
            gBS->ConnectController(Handles[Index], NULL, NULL, TRUE);
        }
        FreePool(Handles);
    }
}

/// Finds a volume's new handle by its path, which it frees.
STATIC BOOLEAN FindAgain(IN EFI_DEVICE_PATH_PROTOCOL* Path, OUT EFI_HANDLE* Volume) {
    if (Path == NULL) {
        return FALSE;
    }
    EFI_DEVICE_PATH_PROTOCOL* Rest = Path;
    CONST BOOLEAN IsFound =
        !EFI_ERROR(gBS->LocateDevicePath(&gEfiDevicePathProtocolGuid, &Rest, Volume)) &&
        IsDevicePathEnd(Rest);
    FreePool(Path);
    return IsFound;
}

BOOLEAN ReconnectDisks(IN CONST DEVICE* Disks, IN UINTN Count) {
    EFI_DEVICE_PATH_PROTOCOL* Path = DuplicateDevicePath(DevicePathFromHandle(*OwnVolume()));
    BOOLEAN IsFresh = TRUE;
    for (UINTN Index = 0; Index < Count; Index++) {
        if (Disks[Index] != NULL) {
            IsFresh &= !EFI_ERROR(gBS->DisconnectController(Disks[Index], NULL, NULL));
            gBS->ConnectController(Disks[Index], NULL, NULL, TRUE);
        }
    }
    return FindAgain(Path, OwnVolume()) && IsFresh;
}

/// A whole disk, whose driver believes that its controller is enabled.
// NOLINTNEXTLINE(misc-unused-parameters): it is a MATCHER.
STATIC BOOLEAN IsOnDisabledNvme(IN DEVICE Device, IN CONST VOID* Unused) {
    EFI_DEVICE_PATH_PROTOCOL* Rest = NULL;
    CARD Card;
    UINT32 Configuration = NVME_ENABLED;
    return FindController(Device, &Card, &Rest) && ClassOf(&Card) == NVME_CLASS &&
           !BlocksOf(Device)->Media->LogicalPartition &&
           !EFI_ERROR(Card.Pci->Mem.Read(Card.Pci, EfiPciIoWidthUint32, 0, NVME_CONFIGURATION, 1,
                                         &Configuration)) &&
           (Configuration & NVME_ENABLED) == 0;
}

/// EDK II's driver starts its controller anew when a disk is reset, and all handles stay. Any other
/// is made to let go of the controller, and to take it again.
STATIC VOID RestartNvmeDriver(IN DEVICE Disk, IN EFI_HANDLE Next) {
    BlocksOf(Disk)->Reset(BlocksOf(Disk), TRUE);
    EFI_DEVICE_PATH_PROTOCOL* Rest = NULL;
    CARD Controller;
    EFI_LOADED_IMAGE_PROTOCOL* Image = NULL;
    if (IsOnDisabledNvme(Disk, NULL) && FindController(Disk, &Controller, &Rest) &&
        !EFI_ERROR(gBS->HandleProtocol(Next, &gEfiLoadedImageProtocolGuid, (VOID**)&Image))) {
        EFI_DEVICE_PATH_PROTOCOL* Path =
            DuplicateDevicePath(DevicePathFromHandle(Image->DeviceHandle));
        ReconnectDisks(&Controller.Handle, 1);
        FindAgain(Path, &Image->DeviceHandle);
    }
}

VOID RestartNvmeDrivers(IN EFI_HANDLE Next) {
    DEVICE Found[MAX_NAMESAKES];
    for (UINTN Round = 0;
         Round < MAX_NAMESAKES && FindConnected(IsOnDisabledNvme, NULL, Found) != 0; Round++) {
        RestartNvmeDriver(Found[0], Next);
    }
}

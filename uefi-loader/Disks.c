/** @file
  Finds the firmware's disks and partitions, and where they are plugged in.
**/
#include "Disks.h"

EFI_BLOCK_IO_PROTOCOL* BlocksOf(IN DEVICE Device) {
    VOID* Blocks = NULL;
    gBS->HandleProtocol(Device, &gEfiBlockIoProtocolGuid, &Blocks);
    return Blocks;
}

BOOLEAN FindController(IN DEVICE Device, OUT CARD* Controller,
                       OUT EFI_DEVICE_PATH_PROTOCOL** Rest) {
    EFI_HANDLE Handle = NULL;
    *Rest = DevicePathFromHandle(Device);
    return *Rest != NULL &&
           !EFI_ERROR(gBS->LocateDevicePath(&gEfiPciIoProtocolGuid, Rest, &Handle)) &&
           OpenCard(Handle, Controller);
}

STATIC BOOLEAN IsNode(IN CONST VOID* Node, IN UINT8 Type, IN UINT8 SubType) {
    return Node != NULL && DevicePathType(Node) == Type && DevicePathSubType(Node) == SubType;
}

/// NULL unless the device is a partition of a GPT.
STATIC CONST HARDDRIVE_DEVICE_PATH* EntryOf(IN DEVICE Device) {
    CONST HARDDRIVE_DEVICE_PATH* Last = NULL;
    for (CONST VOID* Node = DevicePathFromHandle(Device); Node != NULL && !IsDevicePathEnd(Node);
         Node = NextDevicePathNode(Node)) {
        Last = Node;
    }
    return IsNode(Last, MEDIA_DEVICE_PATH, MEDIA_HARDDRIVE_DP) &&
                   Last->SignatureType == SIGNATURE_TYPE_GUID
               ? Last
               : NULL;
}

/// Returns the node that follows the disk's in the device's path, or NULL if it is not on a kind
/// of controller that the hypervisor mediates.
STATIC CONST VOID* Locate(IN DEVICE Device, OUT UwDisk* Place) {
    EFI_DEVICE_PATH_PROTOCOL* Rest = NULL;
    CARD Controller;
    if (!FindController(Device, &Controller, &Rest)) {
        return NULL;
    }
    UwDisk Found = {.function = Controller.Function};
    CONST UINT16 Class = ClassOf(&Controller);
    CONST ATAPI_DEVICE_PATH* Ata = (CONST VOID*)Rest;
    CONST SATA_DEVICE_PATH* Sata = (CONST VOID*)Rest;
    CONST NVME_NAMESPACE_DEVICE_PATH* Nvme = (CONST VOID*)Rest;
    if (Class == IDE_CLASS && IsNode(Rest, MESSAGING_DEVICE_PATH, MSG_ATAPI_DP)) {
        Found.port = 2 * Ata->PrimarySecondary + Ata->SlaveMaster;
    } else if (Class == AHCI_CLASS && IsNode(Rest, MESSAGING_DEVICE_PATH, MSG_SATA_DP) &&
               (Sata->PortMultiplierPortNumber & SATA_HBA_DIRECT_CONNECT_FLAG) != 0) {
        Found.port = Sata->HBAPortNumber;
    } else if (Class == NVME_CLASS && IsNode(Rest, MESSAGING_DEVICE_PATH, MSG_NVME_NAMESPACE_DP)) {
        Found.port = Nvme->NamespaceId;
    } else {
        return NULL;
    }
    *Place = Found;
    return NextDevicePathNode(Rest);
}

UINTN FindConnected(IN MATCHER Matches, IN CONST VOID* Wanted, OUT DEVICE* Found) {
    EFI_HANDLE* Handles = NULL;
    UINTN Count = 0;
    UINTN Hits = 0;
    if (!EFI_ERROR(gBS->LocateHandleBuffer(ByProtocol, &gEfiBlockIoProtocolGuid, NULL, &Count,
                                           &Handles))) {
        for (UINTN Index = 0; Index < Count && Hits < MAX_NAMESAKES; Index++) {
            if (Matches(Handles[Index], Wanted)) {
                Found[Hits++] = Handles[Index];
            }
        }
        FreePool(Handles);
    }
    return Hits;
}

STATIC UINTN Find(IN MATCHER Matches, IN CONST VOID* Wanted, OUT DEVICE* Found) {
    CONST UINTN Hits = FindConnected(Matches, Wanted, Found);
    if (Hits != 0) {
        return Hits;
    }
    ConnectEverything();
    return FindConnected(Matches, Wanted, Found);
}

STATIC BOOLEAN IsPartition(IN DEVICE Device, IN CONST VOID* Guid) {
    CONST HARDDRIVE_DEVICE_PATH* Entry = EntryOf(Device);
    return Entry != NULL && CompareMem(Entry->Signature, Guid, sizeof(GUID)) == 0;
}

STATIC BOOLEAN IsDisk(IN DEVICE Device, IN CONST VOID* Wanted) {
    UwJournalDisk Disk = {.sectors = CountSectors(Device)};
    CONST VOID* Rest = Locate(Device, &Disk.place);
    return Rest != NULL && IsDevicePathEnd(Rest) && CompareMem(&Disk, Wanted, sizeof Disk) == 0;
}

UINTN FindPartitions(IN CONST GUID* Guid, OUT DEVICE* Found) {
    return Find(IsPartition, Guid, Found);
}

DEVICE FindDisk(IN CONST UwJournalDisk* Wanted) {
    DEVICE Found[MAX_NAMESAKES];
    return Find(IsDisk, Wanted, Found) != 0 ? Found[0] : NULL;
}

STATIC BOOLEAN IsIdeController(IN UINT32 Function) {
    CARD Card;
    return FindCard(Function, &Card) && ClassOf(&Card) == IDE_CLASS;
}

CONST CHAR8* NameOfPlace(IN UwDisk Place) {
    STATIC CONST CHAR8* CONST Names[] = {"primary master", "primary slave", "secondary master",
                                         "secondary slave"};
    if (Place.port < ARRAY_SIZE(Names) && IsIdeController(Place.function)) {
        return Names[Place.port];
    }
    return Phrase("one at port or namespace %u of PCI %a", Place.port,
                  NameFunction(Place.function));
}

UINT64 CountSectors(IN DEVICE Device) {
    CONST EFI_BLOCK_IO_MEDIA* Media = BlocksOf(Device)->Media;
    return Media->MediaPresent && Media->BlockSize == UW_SECTOR_SIZE ? Media->LastBlock + 1 : 0;
}

BOOLEAN LocatePartition(IN DEVICE Device, OUT UwPartition* Partition) {
    CONST HARDDRIVE_DEVICE_PATH* Entry = EntryOf(Device);
    *Partition = (UwPartition){.start = Entry->PartitionStart, .sectors = CountSectors(Device)};
    return Locate(Device, &Partition->disk) == Entry; // Not so in a table within a partition.
}

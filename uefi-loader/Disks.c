/** @file
  The firmware's disks and partitions. A DEVICE is a handle that has BlockIo.
**/
#include "Loader.h"

#include <IndustryStandard/Pci.h>
#include <Library/DevicePathLib.h>
#include <Library/PrintLib.h>
#include <Library/UefiLib.h>
#include <Protocol/AtaPassThru.h>
#include <Protocol/BlockIo.h>
#include <Protocol/LoadedImage.h>
#include <Protocol/PciIo.h>

#define ATA_FLUSH_CACHE 0xe7
#define FLUSH_SECONDS 60

#define IDE_CLASS 0x0101
#define AHCI_CLASS 0x0106
#define NVME_CLASS 0x0108
#define NVME_CONFIGURATION 0x14
#define NVME_ENABLED BIT0

/// Of a function's address.
enum { BUS_SHIFT = 16, DEVICE_SHIFT = 11, FUNCTION_SHIFT = 8 };

typedef BOOLEAN (*MATCHER)(IN DEVICE Device, IN CONST VOID* Wanted);

STATIC EFI_BLOCK_IO_PROTOCOL* BlocksOf(IN DEVICE Device) {
    VOID* Blocks = NULL;
    gBS->HandleProtocol(Device, &gEfiBlockIoProtocolGuid, &Blocks);
    return Blocks;
}

/// The protocol of the nearest device on the way to this one that has it, and the rest of the way.
STATIC VOID* ProtocolAbove(IN DEVICE Device, IN EFI_GUID* Protocol,
                           OUT EFI_DEVICE_PATH_PROTOCOL** Rest) {
    EFI_HANDLE Handle = NULL;
    VOID* Interface = NULL;
    *Rest = DevicePathFromHandle(Device);
    if (*Rest != NULL && !EFI_ERROR(gBS->LocateDevicePath(Protocol, Rest, &Handle))) {
        gBS->HandleProtocol(Handle, Protocol, &Interface);
    }
    return Interface;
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

/// The class and the subclass, or 0 if the hypervisor cannot reach the function.
STATIC UINT16 Identify(IN EFI_PCI_IO_PROTOCOL* Pci, OUT UwU32* Address) {
    UINT16 Class = 0;
    UINTN Segment = 0;
    UINTN Bus = 0;
    UINTN Slot = 0;
    UINTN Function = 0;
    if (Pci == NULL ||
        EFI_ERROR(Pci->Pci.Read(Pci, EfiPciIoWidthUint16, PCI_CLASSCODE_OFFSET + 1, 1, &Class)) ||
        EFI_ERROR(Pci->GetLocation(Pci, &Segment, &Bus, &Slot, &Function)) || Segment != 0) {
        return 0;
    }
    *Address = Bus << BUS_SHIFT | Slot << DEVICE_SHIFT | Function << FUNCTION_SHIFT;
    return Class;
}

/// Returns the node that follows the disk's in the device's path, or NULL if it is not on a kind
/// of controller that the hypervisor mediates.
STATIC CONST VOID* Locate(IN DEVICE Device, OUT UwDisk* Place) {
    EFI_DEVICE_PATH_PROTOCOL* Rest = NULL;
    UwDisk Found = {0};
    CONST UINT16 Class =
        Identify(ProtocolAbove(Device, &gEfiPciIoProtocolGuid, &Rest), &Found.function);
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

STATIC UINTN FindConnected(IN MATCHER Matches, IN CONST VOID* Wanted, OUT DEVICE* Found) {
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

STATIC BOOLEAN IsIdeController(IN UwU32 Wanted) {
    EFI_HANDLE* Handles = NULL;
    UINTN Count = 0;
    BOOLEAN IsIde = FALSE;
    if (!EFI_ERROR(
            gBS->LocateHandleBuffer(ByProtocol, &gEfiPciIoProtocolGuid, NULL, &Count, &Handles))) {
        for (UINTN Index = 0; Index < Count; Index++) {
            VOID* Pci = NULL;
            UwU32 Address = 0;
            gBS->HandleProtocol(Handles[Index], &gEfiPciIoProtocolGuid, &Pci);
            IsIde |= Identify(Pci, &Address) == IDE_CLASS && Address == Wanted;
        }
        FreePool(Handles);
    }
    return IsIde;
}

CONST CHAR8* NameOfPlace(IN UwDisk Place) {
    STATIC CONST CHAR8* CONST Names[] = {"primary master", "primary slave", "secondary master",
                                         "secondary slave"};
    STATIC CHAR8 Name[sizeof "one at port or namespace 4294967295 of PCI 00:00.0"];
    if (Place.port < ARRAY_SIZE(Names) && IsIdeController(Place.function)) {
        return Names[Place.port];
    }
    AsciiSPrint(Name, sizeof Name, "one at port or namespace %u of PCI %02x:%02x.%x", Place.port,
                Place.function >> BUS_SHIFT & PCI_MAX_BUS,
                Place.function >> DEVICE_SHIFT & PCI_MAX_DEVICE,
                Place.function >> FUNCTION_SHIFT & PCI_MAX_FUNC);
    return Name;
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

BOOLEAN ReadSectors(IN DEVICE Device, IN UINT64 First, IN UINTN Count, OUT VOID* Data) {
    EFI_BLOCK_IO_PROTOCOL* Blocks = BlocksOf(Device);
    return !EFI_ERROR(
        Blocks->ReadBlocks(Blocks, Blocks->Media->MediaId, First, Count * UW_SECTOR_SIZE, Data));
}

BOOLEAN WriteSectors(IN DEVICE Device, IN UINT64 First, IN UINTN Count, IN VOID* Data) {
    EFI_BLOCK_IO_PROTOCOL* Blocks = BlocksOf(Device);
    return !EFI_ERROR(
        Blocks->WriteBlocks(Blocks, Blocks->Media->MediaId, First, Count * UW_SECTOR_SIZE, Data));
}

/// FlushBlocks does nothing in EDK II's ATA driver, so the disk is also told itself, if it can be.
STATIC BOOLEAN FlushAtaCache(IN DEVICE Device) {
    EFI_DEVICE_PATH_PROTOCOL* Rest = NULL;
    EFI_ATA_PASS_THRU_PROTOCOL* Ata = ProtocolAbove(Device, &gEfiAtaPassThruProtocolGuid, &Rest);
    UINT16 Port = 0;
    UINT16 Unit = 0;
    if (Ata == NULL || EFI_ERROR(Ata->GetDevice(Ata, Rest, &Port, &Unit))) {
        return TRUE;
    }
    STATIC EFI_ATA_STATUS_BLOCK Answer __attribute__((aligned(UW_SECTOR_SIZE)));
    EFI_ATA_COMMAND_BLOCK Command = {.AtaCommand = ATA_FLUSH_CACHE};
    EFI_ATA_PASS_THRU_COMMAND_PACKET Packet = {
        .Asb = &Answer,
        .Acb = &Command,
        .Timeout = EFI_TIMER_PERIOD_SECONDS(FLUSH_SECONDS),
        .Protocol = EFI_ATA_PASS_THRU_PROTOCOL_ATA_NON_DATA,
        .Length = EFI_ATA_PASS_THRU_LENGTH_NO_DATA_TRANSFER,
    };
    CONST EFI_STATUS Status = Ata->PassThru(Ata, Port, Unit, &Packet, NULL);
    return Status != EFI_DEVICE_ERROR && Status != EFI_TIMEOUT;
}

BOOLEAN FlushDevice(IN DEVICE Device) {
    EFI_BLOCK_IO_PROTOCOL* Blocks = BlocksOf(Device);
    return !EFI_ERROR(Blocks->FlushBlocks(Blocks)) && FlushAtaCache(Device);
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
    EFI_PCI_IO_PROTOCOL* Pci = ProtocolAbove(Device, &gEfiPciIoProtocolGuid, &Rest);
    UwU32 Address = 0;
    UINT32 Configuration = NVME_ENABLED;
    return Identify(Pci, &Address) == NVME_CLASS && !BlocksOf(Device)->Media->LogicalPartition &&
           !EFI_ERROR(
               Pci->Mem.Read(Pci, EfiPciIoWidthUint32, 0, NVME_CONFIGURATION, 1, &Configuration)) &&
           (Configuration & NVME_ENABLED) == 0;
}

/// EDK II's driver starts its controller anew when a disk is reset, and all handles stay. Any other
/// is made to let go of the controller, and to take it again.
STATIC VOID RestartNvmeDriver(IN DEVICE Disk, IN EFI_HANDLE Next) {
    BlocksOf(Disk)->Reset(BlocksOf(Disk), TRUE);
    EFI_DEVICE_PATH_PROTOCOL* Rest = DevicePathFromHandle(Disk);
    EFI_HANDLE Controller = NULL;
    EFI_LOADED_IMAGE_PROTOCOL* Image = NULL;
    if (IsOnDisabledNvme(Disk, NULL) &&
        !EFI_ERROR(gBS->LocateDevicePath(&gEfiPciIoProtocolGuid, &Rest, &Controller)) &&
        !EFI_ERROR(gBS->HandleProtocol(Next, &gEfiLoadedImageProtocolGuid, (VOID**)&Image))) {
        EFI_DEVICE_PATH_PROTOCOL* Path =
            DuplicateDevicePath(DevicePathFromHandle(Image->DeviceHandle));
        ReconnectDisks(&Controller, 1);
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

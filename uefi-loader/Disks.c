/** @file
  The firmware's disks and partitions. A DEVICE is a handle that has BlockIo.
**/
#include "Loader.h"

#include <IndustryStandard/Pci.h>
#include <Library/DevicePathLib.h>
#include <Library/UefiLib.h>
#include <Protocol/AtaPassThru.h>
#include <Protocol/BlockIo.h>
#include <Protocol/PciIo.h>

#define ATA_FLUSH_CACHE 0xe7
#define FLUSH_SECONDS 60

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

/// Returns the node that follows the disk's in the device's path, or NULL if it is not on IDE.
STATIC CONST VOID* Locate(IN DEVICE Device, OUT UwDisk* Place) {
    enum { BUS_SHIFT = 16, DEVICE_SHIFT = 11, FUNCTION_SHIFT = 8 };
    EFI_DEVICE_PATH_PROTOCOL* Rest = NULL;
    EFI_PCI_IO_PROTOCOL* Pci = ProtocolAbove(Device, &gEfiPciIoProtocolGuid, &Rest);
    UINT16 Class = 0;
    UINTN Segment = 0;
    UINTN Bus = 0;
    UINTN Slot = 0;
    UINTN Function = 0;
    if (Pci == NULL || !IsNode(Rest, MESSAGING_DEVICE_PATH, MSG_ATAPI_DP) ||
        EFI_ERROR(Pci->Pci.Read(Pci, EfiPciIoWidthUint16, PCI_CLASSCODE_OFFSET + 1, 1, &Class)) ||
        Class != (PCI_CLASS_MASS_STORAGE << 8 | PCI_CLASS_MASS_STORAGE_IDE) ||
        EFI_ERROR(Pci->GetLocation(Pci, &Segment, &Bus, &Slot, &Function)) || Segment != 0) {
        return NULL;
    }
    CONST ATAPI_DEVICE_PATH* Ata = (CONST VOID*)Rest;
    Place->function = Bus << BUS_SHIFT | Slot << DEVICE_SHIFT | Function << FUNCTION_SHIFT;
    Place->port = 2 * Ata->PrimarySecondary + Ata->SlaveMaster;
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

/// Firmware that boots fast has started only the disk that it boots from. Starting all takes time.
STATIC UINTN Find(IN MATCHER Matches, IN CONST VOID* Wanted, OUT DEVICE* Found) {
    CONST UINTN Hits = FindConnected(Matches, Wanted, Found);
    EFI_HANDLE* Handles = NULL;
    UINTN Count = 0;
    if (Hits != 0 || EFI_ERROR(gBS->LocateHandleBuffer(AllHandles, NULL, NULL, &Count, &Handles))) {
        return Hits;
    }
    for (UINTN Index = 0; Index < Count; Index++) {
        gBS->ConnectController(Handles[Index], NULL, NULL, TRUE);
    }
    FreePool(Handles);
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

BOOLEAN ReconnectDisks(IN CONST DEVICE* Disks, IN UINTN Count) {
    EFI_HANDLE* Volume = OwnVolume();
    EFI_DEVICE_PATH_PROTOCOL* Path = DuplicateDevicePath(DevicePathFromHandle(*Volume));
    BOOLEAN IsFresh = TRUE;
    for (UINTN Index = 0; Index < Count; Index++) {
        if (Disks[Index] != NULL) {
            IsFresh &= !EFI_ERROR(gBS->DisconnectController(Disks[Index], NULL, NULL));
            gBS->ConnectController(Disks[Index], NULL, NULL, TRUE);
        }
    }
    if (Path == NULL) {
        return FALSE;
    }
    EFI_DEVICE_PATH_PROTOCOL* Rest = Path;
    IsFresh &= !EFI_ERROR(gBS->LocateDevicePath(&gEfiDevicePathProtocolGuid, &Rest, Volume)) &&
               IsDevicePathEnd(Rest);
    FreePool(Path);
    return IsFresh;
}

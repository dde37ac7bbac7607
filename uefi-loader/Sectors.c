/** @file
  Reads, writes and flushes the firmware's disks, as Journal.h asks.
**/
#include "Disks.h"

#include <Protocol/AtaPassThru.h>

#define ATA_FLUSH_CACHE 0xe7
#define FLUSH_SECONDS 60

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
    EFI_DEVICE_PATH_PROTOCOL* Rest = DevicePathFromHandle(Device);
    EFI_HANDLE Controller = NULL;
    EFI_ATA_PASS_THRU_PROTOCOL* Ata = NULL;
    if (Rest != NULL &&
        !EFI_ERROR(gBS->LocateDevicePath(&gEfiAtaPassThruProtocolGuid, &Rest, &Controller))) {
        gBS->HandleProtocol(Controller, &gEfiAtaPassThruProtocolGuid, (VOID**)&Ata);
    }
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

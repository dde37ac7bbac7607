/** @file
  Drives the second channel's disk as Linux does not: in every form of command, with the largest
  request, with errors and resets, and with tables that lead where they must not.
**/
#include "Pci.h"
#include "State.h"

#define TASK 0x170
#define ERROR (TASK + 1)
#define COMMAND (TASK + 7)
#define CONTROL 0x376
#define PCI_BUS_MASTER BIT2

#define STATUS_ERROR BIT0
#define STATUS_INDEX BIT1 // It pulses as the disk turns.
#define STATUS_DATA BIT3
#define STATUS_BUSY BIT7
#define CONTROL_RESET BIT2
#define ENGINE_START BIT0
#define ENGINE_TO_MEMORY BIT3
#define ENGINE_CLEAR_STATUS (BIT1 | BIT2)
#define LAST_REGION BIT31

#define READ_PIO 0x20
#define READ_PIO_48 0x24
#define READ_DMA_48 0x25
#define WRITE_PIO 0x30
#define WRITE_PIO_48 0x34
#define WRITE_DMA_48 0x35
#define FORMAT_TRACK 0x50
#define READ_DMA 0xc8
#define WRITE_DMA 0xca
#define FLUSH 0xe7

#define SECTOR 512
#define LOW_SECTOR 0x9abcdef
#define HIGH_SECTOR 0x10203040
#define BEYOND_THE_END BIT40
#define MOST_SECTORS 65536
#define MOST_REGIONS 8192
#define KEPT_SECTOR 0x321
#define KEPT_SECTORS 2
#define PATIENCE 4000000

// The firmware has gone, and left this memory unused.
#define TABLE SIZE_64MB
#define BUFFER (SIZE_64MB + SIZE_1MB)

typedef struct {
    UINT32 Address;
    UINT32 Size;
} REGION;

typedef struct {
    UINT8 Code;
    UINT64 Sector;
    UINT32 Sectors;
} REQUEST;

STATIC volatile REGION* CONST mTable = (VOID*)TABLE;
STATIC UINT16 mEngine;

STATIC VOID Issue(IN REQUEST Request) {
    CONST BOOLEAN Is48Bit = (Request.Code & 0xce) == 0x04;
    IoWrite8(TASK + 6, BIT6 | (Is48Bit ? 0 : Request.Sector >> 24));
    for (INTN Half = Is48Bit; Half >= 0; Half--) {
        IoWrite8(TASK + 2, Request.Sectors >> (8 * Half));
        for (UINTN Byte = 0; Byte < 3; Byte++) {
            IoWrite8(TASK + 3 + Byte, Request.Sector >> (24 * Half + 8 * Byte));
        }
    }
    IoWrite8(COMMAND, Request.Code);
}

/// Returns the error bit, or all ones if the status never lost these bits.
STATIC UINT8 Await(IN UINT8 Bits) {
    for (UINTN Round = 0; Round < PATIENCE; Round++) {
        CONST UINT8 Status = IoRead8(COMMAND);
        if ((Status & Bits) == 0) {
            return Status & STATUS_ERROR;
        }
        Spin(1000);
    }
    return MAX_UINT8;
}

STATIC VOID StartEngine(IN UINT8 Code, IN UINT32 Table) {
    CONST UINT8 Direction = Code == READ_DMA || Code == READ_DMA_48 ? ENGINE_TO_MEMORY : 0;
    IoWrite32(mEngine + IDE_TABLE_REGISTER, Table);
    IoWrite8(mEngine + 2, ENGINE_CLEAR_STATUS);
    IoWrite8(mEngine, Direction | ENGINE_START);
}

STATIC UINT8 FinishDma(VOID) {
    CONST UINT8 Result = Await(STATUS_BUSY | STATUS_DATA);
    IoWrite8(mEngine, 0);
    return Result;
}

STATIC UINT8 Dma(IN REQUEST Request, IN UINT32 Table) {
    Issue(Request);
    StartEngine(Request.Code, Table);
    return FinishDma();
}

STATIC UINT8 FinishPio(IN REQUEST Request) {
    for (UINTN Index = 0; Index < Request.Sectors && Await(STATUS_BUSY) == 0; Index++) {
        VOID* Data = (VOID*)(BUFFER + Index * SECTOR);
        if (Request.Code == READ_PIO || Request.Code == READ_PIO_48) {
            IoReadFifo16(TASK, SECTOR / 2, Data);
        } else {
            IoWriteFifo32(TASK, SECTOR / 4, Data);
        }
    }
    return Await(STATUS_BUSY | STATUS_DATA);
}

STATIC UINT8 Pio(IN REQUEST Request) {
    Issue(Request);
    return FinishPio(Request);
}

/// The buffer, in pieces of one size.
STATIC VOID Describe(IN UINTN Size, IN UINT32 Piece) {
    for (UINTN Index = 0; Index < Size / Piece; Index++) {
        mTable[Index] = (REGION){BUFFER + Index * Piece, (UINT16)Piece};
    }
    mTable[Size / Piece - 1].Size |= LAST_REGION;
}

/// Each word holds its own place on the disk.
STATIC VOID Fill(IN REQUEST Request) {
    for (UINTN Offset = 0; Offset < (UINTN)Request.Sectors * SECTOR; Offset += sizeof(UINT64)) {
        *(volatile UINT64*)(BUFFER + Offset) = Request.Sector * SECTOR + Offset;
    }
}

STATIC BOOLEAN Holds(IN REQUEST Request) {
    BOOLEAN IsRight = TRUE;
    for (UINTN Offset = 0; Offset < (UINTN)Request.Sectors * SECTOR; Offset += sizeof(UINT64)) {
        IsRight &= *(volatile UINT64*)(BUFFER + Offset) == Request.Sector * SECTOR + Offset;
    }
    return IsRight;
}

STATIC VOID WriteAndRead(IN CONST CHAR8* Name, IN REQUEST Write, IN UINT8 ReadCode,
                         IN UINT32 Piece) {
    CONST REQUEST Read = {ReadCode, Write.Sector, Write.Sectors};
    CONST UINTN Size = (UINTN)Write.Sectors * SECTOR;
    Fill(Write);
    if (Piece != 0) {
        Describe(Size, Piece);
    }
    UINT8 Errors = Piece != 0 ? Dma(Write, TABLE) : Pio(Write);
    ZeroMem((VOID*)BUFFER, Size);
    Errors |= Piece != 0 ? Dma(Read, TABLE) : Pio(Read);
    ReportFlag(Name, Errors == 0 && Holds(Read));
}

STATIC VOID Reset(VOID) {
    IoWrite8(mEngine, 0);
    IoWrite8(CONTROL, CONTROL_RESET);
    Spin(2000);
    IoWrite8(CONTROL, 0);
    Await(STATUS_BUSY);
}

STATIC VOID FindEngine(VOID) {
    mEngine = (IoRead32(SelectIde(IDE_BAR)) & ~(IDE_BAR_SIZE - 1)) + IDE_BAR_SIZE / 2;
    IoWrite16(SelectIde(PCI_COMMAND), PCI_DECODE_PORTS | PCI_BUS_MASTER);
    IoWrite8(CONTROL, 0);
}

VOID TryDisk(VOID) {
    CONST REQUEST Read = {READ_DMA, LOW_SECTOR, 1};
    FindEngine();
    Mark("disk");
    WriteAndRead("disk.dma-28", (REQUEST){WRITE_DMA, LOW_SECTOR, 256}, READ_DMA, SIZE_64KB);
    WriteAndRead("disk.dma-48", (REQUEST){WRITE_DMA_48, HIGH_SECTOR, 300}, READ_DMA_48, 100);
    WriteAndRead("disk.pio-28", (REQUEST){WRITE_PIO, 1000, 3}, READ_PIO, 0);
    WriteAndRead("disk.pio-48", (REQUEST){WRITE_PIO_48, HIGH_SECTOR + 1000, 260}, READ_PIO_48, 0);
    WriteAndRead("disk.largest", (REQUEST){WRITE_DMA_48, 2048, MOST_SECTORS}, READ_DMA_48,
                 MOST_SECTORS * SECTOR / MOST_REGIONS);
    ReportValue("disk.flush", Pio((REQUEST){FLUSH, 0, 0}));
    ReportValue("disk.unknown-command", Pio((REQUEST){FORMAT_TRACK, 0, 0}));

    Describe(SECTOR, SECTOR);
    ReportValue("disk.beyond-the-end", Dma((REQUEST){READ_DMA_48, BEYOND_THE_END, 1}, TABLE));
    ReportValue("disk.error-register", IoRead8(ERROR));

    Issue((REQUEST){READ_PIO, 1000, 3});
    Await(STATUS_BUSY);
    Reset();
    Issue(Read); // And its engine never starts.
    Reset();
    StartEngine(READ_DMA, TABLE);
    Issue(Read);
    ReportFlag("disk.engine-first-after-resets", FinishDma() == 0 && Holds(Read));
    Mark("disk done");
}

STATIC VOID TryRegion(IN CONST CHAR8* Name, IN UINT8 Code, IN UINT64 Address, IN UINT32 Size) {
    mTable[0] = (REGION){Address, Size | LAST_REGION};
    ReportValue(Name, Dma((REQUEST){Code, 0, 8}, TABLE));
}

VOID TryHostileDma(VOID) {
    CONST REQUEST Read = {READ_DMA, LOW_SECTOR, 256};
    UINT64 Base = 0;
    UINT64 Size = 0;
    FindHypervisor(&Base, &Size);
    FindEngine();
    Mark("hostile");
    TryRegion("dma.into-hypervisor", READ_DMA, Base, SIZE_4KB);
    TryRegion("dma.out-of-hypervisor", WRITE_DMA, Base, SIZE_4KB);
    TryRegion("dma.across-its-start", READ_DMA, Base - 2, SIZE_4KB);
    TryRegion("dma.across-its-end", READ_DMA, Base + Size - 2, SIZE_4KB);
    TryRegion("dma.into-apic", READ_DMA, 0xfee00000, SIZE_4KB);
    TryRegion("dma.too-short", READ_DMA, BUFFER, SECTOR);
    ReportValue("dma.table-in-hypervisor", Dma(Read, Base));
    for (UINTN Index = 0; Index < (UINTN)2 * MOST_REGIONS; Index++) {
        mTable[Index] = (REGION){BUFFER, 2};
    }
    ReportValue("dma.endless-table", Dma(Read, TABLE));
    Mark("hostile done");

    // The table changes once the engine has started, and the engine is started anew.
    ZeroMem((VOID*)BUFFER, SIZE_128KB);
    Describe(SIZE_128KB, SIZE_4KB);
    Issue(Read);
    StartEngine(READ_DMA, TABLE);
    for (UINTN Index = 0; Index < SIZE_128KB / SIZE_4KB; Index++) {
        mTable[Index].Address = Base + Index * SIZE_4KB;
    }
    IoWrite32(mEngine + IDE_TABLE_REGISTER, TABLE);
    IoWrite16(mEngine, ENGINE_TO_MEMORY | ENGINE_START);
    ReportFlag("dma.changed-table-is-ignored", FinishDma() == 0 && Holds(Read));

    // The engine's ports move, and it is mediated there too.
    CONST UINT32 Old = IoRead32(SelectIde(IDE_BAR));
    IoWrite32(PCI_DATA_PORT, 0xd000);
    FindEngine();
    TryRegion("dma.after-a-move", READ_DMA, Base, SIZE_4KB);
    IoWrite32(SelectIde(IDE_BAR), PCI_ADDRESS_PORT);
    ReportValue("dma.engine-over-pci-ports", (UINT16)IoRead32(PCI_DATA_PORT) & ~(IDE_BAR_SIZE - 1));
    IoWrite32(PCI_DATA_PORT, Old);
}

/// Of a 48-bit command, it leaves out the last two bytes of the place, and the code.
VOID BeginDiskRead(VOID) {
    FindEngine();
    IoWrite32(mEngine + IDE_TABLE_REGISTER, TABLE);
    IoWrite8(TASK + 6, BIT6);
    for (UINTN Register = 2; Register <= 5; Register++) {
        IoWrite8(TASK + Register, 0);
    }
    IoWrite8(TASK + 2, KEPT_SECTORS);
    IoWrite8(TASK + 3, (UINT8)KEPT_SECTOR);
}

VOID SurveyDisk(IN OUT SURVEY* Survey) {
    Note(Survey, "ide-count", IoRead8(TASK + 2));
    Note(Survey, "ide-sector", IoRead8(TASK + 3));
    Note(Survey, "ide-status", IoRead8(CONTROL) & ~STATUS_INDEX);
    Note(Survey, "ide-table", IoRead32(mEngine + IDE_TABLE_REGISTER));
}

VOID FinishDiskRead(VOID) {
    CONST REQUEST Read = {READ_PIO_48, KEPT_SECTOR, KEPT_SECTORS};
    IoWrite8(TASK + 4, KEPT_SECTOR >> 8);
    IoWrite8(TASK + 5, 0);
    IoWrite8(COMMAND, Read.Code);
    ReportFlag("disk.finishes-the-command", FinishPio(Read) == 0 && Holds(Read));
    WriteAndRead("disk.works", (REQUEST){WRITE_DMA, 100, 8}, READ_DMA, SECTOR);
}

VOID SpoilDisk(VOID) {
    FindEngine();
    SetMem((VOID*)BUFFER, SECTOR, MAX_UINT8);
    ReportValue("disk.spoilt", Pio((REQUEST){WRITE_PIO, KEPT_SECTOR, 1}));
    Pio((REQUEST){READ_PIO_48, BEYOND_THE_END + HIGH_SECTOR, 0x707});
    IoWrite32(mEngine + IDE_TABLE_REGISTER, BUFFER);
}

VOID AbandonDiskRead(VOID) {
    Issue((REQUEST){READ_PIO, KEPT_SECTOR - 1, 3});
    Await(STATUS_BUSY);
    IoReadFifo16(TASK, SECTOR / 4, (VOID*)BUFFER);
}

VOID HoldDiskInReset(VOID) {
    IoWrite8(CONTROL, CONTROL_RESET);
}

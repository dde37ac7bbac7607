#include "Journal.h"

/// Every file system and volume manager leaves a sign within this much of a partition's start.
#define BLANK_SIZE SIZE_128KB

STATIC_ASSERT(sizeof(UwJournalHeader) == UW_SECTOR_SIZE, "The header is one sector.");
STATIC_ASSERT(sizeof(UwJournalRecord) * UW_RECORDS_A_BLOCK == BLOCK_SIZE, "Records fill blocks.");

STATIC CONST UwJournalHeader mEmpty = {.magic = UW_JOURNAL_MAGIC, .version = UW_JOURNAL_VERSION};

/// Records whose blocks and slots both follow each other, so that one transfer serves them all.
typedef struct {
    CONST UwJournalRecord* Records;
    UINTN Sectors; ///< From the start of the first block to the last sector that is named.
} STRETCH;

typedef COMMIT_OUTCOME (*PASS)(IN OUT JOURNAL* Journal, IN STRETCH Stretch);

STATIC BOOLEAN AreEqual(IN CONST VOID* Left, IN CONST VOID* Right, IN UINTN Size) {
    for (UINTN Index = 0; Index < Size; Index++) {
        if (((CONST UINT8*)Left)[Index] != ((CONST UINT8*)Right)[Index]) {
            return FALSE;
        }
    }
    return TRUE;
}

STATIC UINT32 ChecksumOf(IN UwJournalHeader Header) {
    Header.checksum = 0;
    return uw_sector_checksum(&Header);
}

SCRATCH_STATE InspectScratch(IN OUT JOURNAL* Journal) {
    UwJournalHeader* Header = &Journal->Buffers->Header;
    if (!ReadSectors(Journal->Scratch, 0, 1, Header)) {
        return ScratchUnreadable;
    }
    if (AreEqual(Header->magic, mEmpty.magic, sizeof Header->magic)) {
        if (Header->version > UW_JOURNAL_VERSION) {
            return ScratchNewer; // Its checksum may be of another kind.
        }
        if (Header->version != UW_JOURNAL_VERSION || Header->checksum != ChecksumOf(*Header)) {
            return ScratchDamaged;
        }
        return Header->records == 0 ? ScratchEmpty : ScratchPending;
    }
    UINT8* Start = Journal->Buffers->Old;
    if (!ReadSectors(Journal->Scratch, 0, BLANK_SIZE / UW_SECTOR_SIZE, Start)) {
        return ScratchUnreadable;
    }
    return Start[0] == 0 && AreEqual(Start, Start + 1, BLANK_SIZE - 1) ? ScratchBlank
                                                                       : ScratchForeign;
}

BOOLEAN WriteEmptyHeader(IN OUT JOURNAL* Journal) {
    UwJournalHeader* Header = &Journal->Buffers->Header;
    *Header = mEmpty;
    Header->checksum = ChecksumOf(mEmpty);
    return WriteSectors(Journal->Scratch, 0, 1, Header) && FlushDevice(Journal->Scratch);
}

/// How far into its block a record reaches, in sectors.
STATIC UINTN ReachOf(IN CONST UwJournalRecord* Record) {
    UINTN Reach = 0;
    while (Record->sectors >> Reach != 0) {
        Reach++;
    }
    return Reach;
}

STATIC BOOLEAN IsNamed(IN STRETCH Stretch, IN UINTN Sector) {
    return Sector < Stretch.Sectors &&
           (Stretch.Records[Sector / UW_BLOCK_SECTORS].sectors >> Sector % UW_BLOCK_SECTORS & 1);
}

STATIC BOOLEAN IsInBounds(IN CONST JOURNAL* Journal, IN CONST UwJournalRecord* Record) {
    CONST UwJournalHeader* Header = &Journal->Buffers->Header;
    CONST UwPartition* Own = &Journal->Place;
    if (Record->disk >= UW_JOURNAL_DISKS ||
        Record->slot >= Own->sectors / UW_BLOCK_SECTORS - Header->first_slot) {
        return FALSE;
    }
    CONST UwJournalDisk* Disk = &Header->disks[Record->disk];
    CONST UINT64 First = Record->block * UW_BLOCK_SECTORS;
    if (Record->block > Disk->sectors / UW_BLOCK_SECTORS ||
        ReachOf(Record) > Disk->sectors - First) {
        return FALSE;
    }
    // A commit that wrote over its own journal could not be run again.
    CONST BOOLEAN SharesDisk = AreEqual(&Disk->place, &Own->disk, sizeof Own->disk);
    for (UINTN Index = 0; SharesDisk && Index < UW_BLOCK_SECTORS; Index++) {
        if ((Record->sectors >> Index & 1) != 0 && First + Index - Own->start < Own->sectors) {
            return FALSE;
        }
    }
    return TRUE;
}

STATIC BOOLEAN Follows(IN CONST UwJournalRecord* Next, IN CONST UwJournalRecord* Previous) {
    return Next->sectors != 0 && Next->disk == Previous->disk &&
           Next->block == Previous->block + 1 && Next->slot == (UINT64)Previous->slot + 1;
}

/// Reads the slots of each stretch of the records in the buffer, and then has the pass handle it.
STATIC COMMIT_OUTCOME PassOverBlock(IN OUT JOURNAL* Journal, IN UINTN Count, IN PASS Pass) {
    JOURNAL_BUFFERS* Buffers = Journal->Buffers;
    CONST UwJournalRecord* End = Buffers->Records + Count;
    CONST UwJournalRecord* First = Buffers->Records;
    for (CONST UwJournalRecord* Last = First; Last != End; Last++) {
        if (Last->sectors == 0) {
            First = Last + 1;
            continue;
        }
        if (!IsInBounds(Journal, Last)) {
            return CommitDamaged;
        }
        if (Last + 1 != End && Follows(Last + 1, Last)) {
            continue;
        }
        CONST STRETCH Stretch = {First, (Last - First) * UW_BLOCK_SECTORS + ReachOf(Last)};
        CONST UINT64 Slot = (Buffers->Header.first_slot + First->slot) * UW_BLOCK_SECTORS;
        CONST COMMIT_OUTCOME Outcome =
            ReadSectors(Journal->Scratch, Slot, Stretch.Sectors, Buffers->New)
                ? Pass(Journal, Stretch)
                : CommitDeviceError;
        if (Outcome != CommitFinished) {
            return Outcome;
        }
        First = Last + 1;
    }
    return CommitFinished;
}

STATIC COMMIT_OUTCOME PassOverAll(IN OUT JOURNAL* Journal, IN PASS Pass) {
    JOURNAL_BUFFERS* Buffers = Journal->Buffers;
    COMMIT_OUTCOME Outcome = CommitFinished;
    UINT64 Left = Buffers->Header.records;
    for (UINT64 Block = 1; Left != 0 && Outcome == CommitFinished; Block++) {
        CONST UINTN Count = MIN(Left, UW_RECORDS_A_BLOCK);
        Outcome = ReadSectors(Journal->Scratch, Block * UW_BLOCK_SECTORS, UW_BLOCK_SECTORS,
                              Buffers->Records)
                      ? PassOverBlock(Journal, Count, Pass)
                      : CommitDeviceError;
        Left -= Count;
    }
    return Outcome;
}

STATIC COMMIT_OUTCOME Check(IN OUT JOURNAL* Journal, IN STRETCH Stretch) {
    JOURNAL_BUFFERS* Buffers = Journal->Buffers;
    CONST UINT64 First = Stretch.Records->block * UW_BLOCK_SECTORS;
    Journal->FaultyDisk = Stretch.Records->disk;
    if (!ReadSectors(Journal->Disks[Stretch.Records->disk], First, Stretch.Sectors, Buffers->Old)) {
        return CommitDeviceError;
    }
    for (UINTN Sector = 0; Sector < Stretch.Sectors; Sector++) {
        if (!IsNamed(Stretch, Sector)) {
            continue;
        }
        CONST UINT8* Old = Buffers->Old + Sector * UW_SECTOR_SIZE;
        CONST UwJournalRecord* Record = &Stretch.Records[Sector / UW_BLOCK_SECTORS];
        if ((UINT16)uw_sector_checksum(Old) != Record->before[Sector % UW_BLOCK_SECTORS] &&
            !AreEqual(Old, Buffers->New + Sector * UW_SECTOR_SIZE, UW_SECTOR_SIZE)) {
            Journal->FaultySector = First + Sector;
            return CommitMeetsChange;
        }
        Journal->Sectors++;
    }
    return CommitFinished;
}

STATIC COMMIT_OUTCOME Apply(IN OUT JOURNAL* Journal, IN STRETCH Stretch) {
    CONST UINT64 First = Stretch.Records->block * UW_BLOCK_SECTORS;
    for (UINTN Start = 0, End = 0; Start < Stretch.Sectors; Start = ++End) {
        while (IsNamed(Stretch, End)) {
            End++;
        }
        if (End != Start &&
            !WriteSectors(Journal->Disks[Stretch.Records->disk], First + Start, End - Start,
                          Journal->Buffers->New + Start * UW_SECTOR_SIZE)) {
            return CommitDeviceError;
        }
    }
    return CommitFinished;
}

STATIC COMMIT_OUTCOME CheckAll(IN OUT JOURNAL* Journal) {
    CONST UwJournalHeader* Header = &Journal->Buffers->Header;
    CONST UINT64 LastOfRecords = 1 + (Header->records - 1) / UW_RECORDS_A_BLOCK;
    if (Header->first_slot <= LastOfRecords ||
        Header->first_slot > Journal->Place.sectors / UW_BLOCK_SECTORS) {
        return CommitDamaged;
    }
    for (UINT8 Index = 0; Index < UW_JOURNAL_DISKS; Index++) {
        CONST UwJournalDisk* Wanted = &Header->disks[Index];
        Journal->Disks[Index] = Wanted->sectors != 0 ? FindDisk(Wanted) : NULL;
        if (Wanted->sectors != 0 && Journal->Disks[Index] == NULL) {
            Journal->FaultyDisk = Index;
            return CommitLacksDisk;
        }
    }
    Journal->Sectors = 0;
    return PassOverAll(Journal, Check);
}

COMMIT_OUTCOME ReplayJournal(IN OUT JOURNAL* Journal) {
    COMMIT_OUTCOME Outcome = CheckAll(Journal);
    if (Outcome != CommitFinished) {
        return Outcome;
    }
    // After a reset, the header that we have read may still be only in its disk's cache.
    Outcome = FlushDevice(Journal->Scratch) ? PassOverAll(Journal, Apply) : CommitDeviceError;
    if (Outcome != CommitFinished) {
        return Outcome;
    }
    for (UINTN Index = 0; Index < UW_JOURNAL_DISKS; Index++) {
        if (Journal->Disks[Index] != NULL && !FlushDevice(Journal->Disks[Index])) {
            return CommitDeviceError;
        }
    }
    return WriteEmptyHeader(Journal) ? CommitFinished : CommitDeviceError;
}

/** @file
  The scratch partition's journal. This uses no firmware service, so that it is tested on the host.
**/
#pragma once

#include <Base.h>

#include "../cow/journal.h"

#define BLOCK_SIZE ((UINTN)UW_BLOCK_SECTORS * UW_SECTOR_SIZE)

// NOLINTBEGIN(modernize-use-using): this is C, though the tests read it as C++.

/// A disk or a partition, with sectors of 512 bytes.
typedef VOID* DEVICE;

/// Buffers for the devices, which may want them aligned: put this at the start of a page.
typedef struct {
    UINT8 Old[UW_RECORDS_A_BLOCK * BLOCK_SIZE];
    UINT8 New[UW_RECORDS_A_BLOCK * BLOCK_SIZE];
    UwJournalRecord Records[UW_RECORDS_A_BLOCK];
    UwJournalHeader Header;
} JOURNAL_BUFFERS;

typedef struct {
    JOURNAL_BUFFERS* Buffers;
    DEVICE Scratch;
    UwPartition Place; ///< Of the scratch partition.

    // These are results.
    DEVICE Disks[UW_JOURNAL_DISKS]; ///< NULL where no record is for that disk.
    UINT64 Sectors;                 ///< How many the commit has.
    UINT8 FaultyDisk;
    UINT64 FaultySector;
} JOURNAL;

typedef enum {
    ScratchEmpty,
    ScratchPending, ///< It has a commit to finish.
    ScratchBlank,
    ScratchForeign,
    ScratchNewer,
    ScratchDamaged,
    ScratchUnreadable,
} SCRATCH_STATE;

typedef enum {
    CommitFinished,
    CommitDamaged,
    CommitLacksDisk,   ///< See FaultyDisk.
    CommitMeetsChange, ///< See FaultyDisk and FaultySector.
    CommitDeviceError, ///< Only after this fault may some of it have been written.
} COMMIT_OUTCOME;

// NOLINTEND(modernize-use-using)

/// Reads the header, and writes nothing.
SCRATCH_STATE InspectScratch(IN OUT JOURNAL* Journal);

BOOLEAN WriteEmptyHeader(IN OUT JOURNAL* Journal);

/// Follows an inspection that gave ScratchPending. It may be cut off anywhere, and run again.
COMMIT_OUTCOME ReplayJournal(IN OUT JOURNAL* Journal);

//
// What the journal needs of the machine. Disks.c has these.
//

/// NULL unless a disk of that place and size is there.
DEVICE FindDisk(IN CONST UwJournalDisk* Wanted);

/// For a message, to follow "the". It lasts until the next call.
CONST CHAR8* NameOfPlace(IN UwDisk Place);

BOOLEAN ReadSectors(IN DEVICE Device, IN UINT64 First, IN UINTN Count, OUT VOID* Data);
BOOLEAN WriteSectors(IN DEVICE Device, IN UINT64 First, IN UINTN Count, IN VOID* Data);

/// Returns once all that was written would survive a power cut.
BOOLEAN FlushDevice(IN DEVICE Device);

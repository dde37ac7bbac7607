// The scratch partition, as the hypervisor writes it and the loader reads it. It is a row of
// blocks: the header, then the records, then the slots, which hold redirected blocks of other
// disks.
//
// A commit fills slots and records, flushes, and then writes a header that counts the records. That
// one sector decides: from then on the commit is finished, by the next boot if need be. A header
// with no records means that the rest of the partition means nothing.
#pragma once

#include "../hv/boot.h"

// NOLINTBEGIN(modernize-use-using): this header is also C.

#define UW_JOURNAL_MAGIC "Underwatch scratch"
#define UW_JOURNAL_VERSION 1
#define UW_JOURNAL_DISKS 16
#define UW_SECTOR_SIZE 512
#define UW_BLOCK_SECTORS 8
#define UW_RECORDS_A_BLOCK 128
#define UW_LEAST_SCRATCH_SECTORS 2048

typedef struct {
    UwDisk place;
    UwU64 sectors; // 0 if no record is for this disk.
} UwJournalDisk;

// The partition's first sector.
typedef struct {
    char magic[24]; // Padded with zeros.
    UwU32 version;
    UwU32 checksum;   // Of the whole sector, with 0 here.
    UwU64 records;    // From block 1 on.
    UwU64 first_slot; // The block of slot 0.
    UwJournalDisk disks[UW_JOURNAL_DISKS];
    UwU8 unused[208];
} UwJournalHeader;

// Some sectors of a block are to be replaced by those of a slot.
typedef struct {
    UwU64 block;
    UwU32 slot;
    UwU8 disk;
    UwU8 sectors; // Bit N stands for sector N.
    UwU16 unused;

    // The low half of each such sector's checksum before the commit. A sector that has neither this
    // nor the slot's content shows that the disk is another one, or has been used since.
    UwU16 before[UW_BLOCK_SECTORS];
} UwJournalRecord;

// NOLINTEND(modernize-use-using)

// Of a sector, taken as little-endian words.
static inline UwU32 uw_sector_checksum(const void* sector) {
    UwU64 sum = 0;
    for (unsigned at = 0; at < UW_SECTOR_SIZE; at += sizeof sum) {
        UwU64 word = 0;
        __builtin_memcpy(&word, (const UwU8*)sector + at, sizeof word);
        sum = (sum + word + 1) * 0x9e3779b97f4a7c15U;
        sum ^= sum >> 32;
    }
    return (UwU32)sum;
}

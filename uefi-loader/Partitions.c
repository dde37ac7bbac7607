/** @file
  The partitions that the settings name, and a commit that the last boot left unfinished.
**/
#include "Loader.h"

/// What the firmware's boot manager gives a loader (UEFI specification, 7.5.1).
#define WATCHDOG_SECONDS 300

#define BUFFER_PAGES EFI_SIZE_TO_PAGES(sizeof(JOURNAL_BUFFERS))
#define TO_CLEAR "zero the partition's first 128 KiB"
#define TO_GIVE_UP "to give the commit up, " TO_CLEAR

STATIC REFUSAL RefusePartition(IN CONST CHAR8* Key, IN CONST GUID* Guid, IN CONST CHAR8* Problem) {
    return Refuse("the `%a` partition %g %a", Key, Guid, Problem);
}

/// Returns the problem, or NULL if the partition can be taken into use.
STATIC CONST CHAR8* ProblemOf(IN SCRATCH_STATE State) {
    switch (State) {
    case ScratchEmpty:
    case ScratchBlank:
        return NULL;
    case ScratchPending:
        return "has an unfinished commit: restart the machine";
    case ScratchForeign:
        return "holds other data: correct `scratch`, or if nothing there is needed, " TO_CLEAR;
    case ScratchNewer:
        return "has the journal of a newer Underwatch: boot with that version, or, " TO_GIVE_UP;
    case ScratchDamaged:
        return "has a damaged journal, so a commit may be half done: " TO_CLEAR
               ", and check the file systems";
    default:
        return "cannot be read: check its disk";
    }
}

STATIC REFUSAL Replay(IN OUT JOURNAL* Journal, IN CONST GUID* Guid) {
    gBS->SetWatchdogTimer(0, 0, 0, NULL); // A large commit could be cut off at every boot.
    CONST COMMIT_OUTCOME Outcome = ReplayJournal(Journal);
    gBS->SetWatchdogTimer(WATCHDOG_SECONDS, 0, 0, NULL);

    CONST UwJournalDisk* Disk = &Journal->Buffers->Header.disks[Journal->FaultyDisk];
    switch (Outcome) {
    case CommitFinished:
        Say("finished an interrupted commit of %lu sector%a", Journal->Sectors,
            Journal->Sectors == 1 ? "" : "s");
        return ReconnectDisks(Journal->Disks, ARRAY_SIZE(Journal->Disks))
                   ? NULL
                   : "the firmware must read the disks afresh after a commit: restart the machine";
    case CommitLacksDisk:
        return Refuse("the `scratch` partition has an unfinished commit for a disk of %lu "
                      "sectors, the %a, which is not there: put it back, or, " TO_GIVE_UP,
                      Disk->sectors, NameOfPlace(Disk->place));
    case CommitMeetsChange:
        return Refuse("the `scratch` partition has an unfinished commit, but the %a is another "
                      "disk or has been used since (sector %lu differs): put the right one back, "
                      "or, " TO_GIVE_UP,
                      NameOfPlace(Disk->place), Journal->FaultySector);
    case CommitDamaged:
        return RefusePartition("scratch", Guid, ProblemOf(ScratchDamaged));
    default:
        return "a disk failed while a commit was being finished: check the disks, and restart";
    }
}

REFUSAL FinishCommit(IN CONST GUID* Scratch, OUT BOOLEAN* Finished) {
    DEVICE Found[MAX_NAMESAKES];
    CONST UINTN Count = IsZeroGuid(Scratch) ? 0 : FindPartitions(Scratch, Found);
    *Finished = FALSE;
    if (Count == 0) {
        return NULL;
    }
    JOURNAL Journal = {.Buffers = AllocatePages(BUFFER_PAGES)};
    if (Journal.Buffers == NULL) {
        return NO_MEMORY;
    }
    REFUSAL Refusal = NULL;
    for (UINTN Index = 0; Index < Count && Refusal == NULL; Index++) {
        Journal.Scratch = Found[Index];
        LocatePartition(Journal.Scratch, &Journal.Place); // To be read, it can be on any disk.
        CONST SCRATCH_STATE State = InspectScratch(&Journal);
        if (State == ScratchNewer || State == ScratchDamaged) {
            Refusal = RefusePartition("scratch", Scratch, ProblemOf(State));
        } else if (State == ScratchPending && Count > 1) {
            Refusal = RefusePartition("scratch", Scratch,
                                      "has an unfinished commit, and a copy: unplug the copy");
        } else if (State == ScratchPending) {
            Refusal = Replay(&Journal, Scratch);
            *Finished = Refusal == NULL;
        }
    }
    FreePages(Journal.Buffers, BUFFER_PAGES);
    return Refusal;
}

/// Returns the problem, or NULL.
STATIC CONST CHAR8* Resolve(IN CONST GUID* Guid, OUT DEVICE* Device, OUT UwPartition* Partition) {
    DEVICE Found[MAX_NAMESAKES];
    CONST UINTN Count = FindPartitions(Guid, Found);
    if (Count != 1) {
        return Count == 0 ? "is on no disk: give a PARTUUID that `lsblk -o +PARTUUID` shows"
                          : "is there twice: unplug the copy, or give it another PARTUUID";
    }
    *Device = Found[0];
    if (!LocatePartition(*Device, Partition)) {
        return "is not on an IDE, AHCI or NVMe disk: choose another, or turn RAID mode off";
    }
    return Partition->sectors == 0 ? "does not have sectors of 512 bytes: choose another" : NULL;
}

STATIC REFUSAL Describe(IN CONST CHAR8* Key, IN CONST GUID* Guid, OUT UwPartition* Partition) {
    DEVICE Device = NULL;
    CONST CHAR8* Problem = IsZeroGuid(Guid) ? NULL : Resolve(Guid, &Device, Partition);
    return Problem != NULL ? RefusePartition(Key, Guid, Problem) : NULL;
}

/// Returns the problem, or NULL once the partition has an empty journal.
STATIC CONST CHAR8* TakeScratch(IN CONST SETTINGS* Settings, OUT UwPartition* Partition) {
    JOURNAL Journal = {NULL};
    CONST CHAR8* Problem = Resolve(&Settings->Scratch, &Journal.Scratch, Partition);
    if (Problem != NULL) {
        return Problem;
    }
    if (Journal.Scratch == *OwnVolume()) {
        return "is the loader's own volume: choose a spare one";
    }
    for (UINTN Index = 0; Index < UW_MAX_EXEMPT; Index++) {
        if (CompareGuid(&Settings->Exempt[Index], &Settings->Scratch)) {
            return "is also in `exempt`: remove it there";
        }
    }
    if (Partition->sectors < UW_LEAST_SCRATCH_SECTORS) {
        return "is smaller than 1 MiB: enlarge it";
    }
    Journal.Buffers = AllocatePages(BUFFER_PAGES);
    if (Journal.Buffers == NULL) {
        return "cannot be read, as " NO_MEMORY;
    }
    CONST SCRATCH_STATE State = InspectScratch(&Journal);
    Problem = State == ScratchBlank && !Settings->Check && !WriteEmptyHeader(&Journal)
                  ? "cannot be written: check its disk"
                  : ProblemOf(State);
    FreePages(Journal.Buffers, BUFFER_PAGES);
    return Problem;
}

REFUSAL DescribePartitions(IN CONST SETTINGS* Settings, IN OUT UwBootInfo* Info) {
    REFUSAL Refusal = Describe("transient", &Settings->Transient, &Info->transient);
    for (UINTN Index = 0; Index < UW_MAX_EXEMPT && Refusal == NULL; Index++) {
        Refusal = Describe("exempt", &Settings->Exempt[Index], &Info->exempt[Index]);
    }
    if (Refusal != NULL || IsZeroGuid(&Settings->Scratch)) {
        return Refusal;
    }
    CONST CHAR8* Problem = TakeScratch(Settings, &Info->scratch);
    return Problem != NULL ? RefusePartition("scratch", &Settings->Scratch, Problem) : NULL;
}

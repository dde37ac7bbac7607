/** @file
  Divides the machine's RAM between the pool and the guest, by the firmware's memory map.
**/
#include "Loader.h"

/// Room for the entries that allocating the buffer itself may add.
#define SPARE_DESCRIPTORS 8

/// The default pool has room to split every large page of RAM, on top of the smallest pool.
#define RAM_BYTES_PER_POOL_BYTE 512

/// What lies in `reserved` is below 4 GiB, where memory is scarce, so the rest goes into annexes.
#define RAM_BYTES_PER_RESERVED_BYTE 128
#define ALWAYS_RESERVABLE SIZE_64MB
#define MOST_RESERVED SIZE_1GB
#define ANNEX_ALIGNMENT ((UINT64)SIZE_2MB)

typedef struct {
    UINT8* Entries;
    UINTN Size;
    UINTN Stride;
} MAP;

STATIC CONST EFI_MEMORY_DESCRIPTOR* EntryAt(IN CONST MAP* Map, IN UINTN Index) {
    return (CONST VOID*)(Map->Entries + Index * Map->Stride);
}

/// After success, the caller frees the entries.
STATIC REFUSAL ReadMap(OUT MAP* Map) {
    UINTN Key = 0;
    UINT32 Version = 0;
    *Map = (MAP){.Stride = sizeof(EFI_MEMORY_DESCRIPTOR)};
    gBS->GetMemoryMap(&Map->Size, NULL, &Key, &Map->Stride, &Version);
    Map->Size += SPARE_DESCRIPTORS * Map->Stride;

    Map->Entries = AllocatePool(Map->Size);
    if (Map->Entries == NULL) {
        return NO_MEMORY;
    }
    CONST EFI_STATUS Status =
        gBS->GetMemoryMap(&Map->Size, (VOID*)Map->Entries, &Key, &Map->Stride, &Version);
    if (EFI_ERROR(Status)) {
        FreePool(Map->Entries);
        return Refuse("the firmware gives no memory map (%r): update it", Status);
    }
    return NULL;
}

STATIC BOOLEAN IsRam(IN CONST EFI_MEMORY_DESCRIPTOR* Entry) {
    switch (Entry->Type) {
    case EfiLoaderCode:
    case EfiLoaderData:
    case EfiBootServicesCode:
    case EfiBootServicesData:
    case EfiRuntimeServicesCode:
    case EfiRuntimeServicesData:
    case EfiConventionalMemory:
    case EfiACPIReclaimMemory:
    case EfiACPIMemoryNVS:
    case EfiPersistentMemory:
        return Entry->NumberOfPages != 0;
    default:
        return FALSE;
    }
}

/// The map need not be sorted. This finds the lowest RAM that starts at or after an address.
STATIC CONST EFI_MEMORY_DESCRIPTOR* NextRam(IN CONST MAP* Map, IN UINT64 From) {
    CONST EFI_MEMORY_DESCRIPTOR* Lowest = NULL;
    for (UINTN Index = 0; Index < Map->Size / Map->Stride; Index++) {
        CONST EFI_MEMORY_DESCRIPTOR* Entry = EntryAt(Map, Index);
        if (IsRam(Entry) && Entry->PhysicalStart >= From &&
            (Lowest == NULL || Entry->PhysicalStart < Lowest->PhysicalStart)) {
            Lowest = Entry;
        }
    }
    return Lowest;
}

STATIC REFUSAL MergeRam(IN CONST MAP* Map, IN OUT UwBootInfo* Info) {
    UINT64 End = 0;
    for (CONST EFI_MEMORY_DESCRIPTOR* Entry = NextRam(Map, 0); Entry != NULL;
         Entry = NextRam(Map, End)) {
        if (Info->ram_ranges == 0 || Entry->PhysicalStart != End) {
            if (Info->ram_ranges == UW_MAX_RAM_RANGES) {
                return Refuse("RAM is in more than %u pieces: update the firmware",
                              UW_MAX_RAM_RANGES);
            }
            Info->ram[Info->ram_ranges++].start = Entry->PhysicalStart;
        }
        UwRange* Last = &Info->ram[Info->ram_ranges - 1];
        End = Entry->PhysicalStart + EFI_PAGES_TO_SIZE(Entry->NumberOfPages);
        Last->size = End - Last->start;
    }
    return NULL;
}

/// The highest aligned piece of free memory that starts below an address. It may have no size.
STATIC UwRange HighestFree(IN CONST MAP* Map, IN UINT64 Below) {
    UwRange Highest = {0};
    for (UINTN Index = 0; Index < Map->Size / Map->Stride; Index++) {
        CONST EFI_MEMORY_DESCRIPTOR* Entry = EntryAt(Map, Index);
        CONST UINT64 Start = ALIGN_VALUE(Entry->PhysicalStart, ANNEX_ALIGNMENT);
        CONST UINT64 End =
            (Entry->PhysicalStart + EFI_PAGES_TO_SIZE(Entry->NumberOfPages)) & -ANNEX_ALIGNMENT;
        if (Entry->Type == EfiConventionalMemory && Start < End && Start < Below &&
            Start > Highest.start) {
            Highest = (UwRange){Start, End - Start};
        }
    }
    return Highest;
}

/// Works from the top down, so that the guest keeps the memory that all its devices can reach.
STATIC BOOLEAN ChooseAnnexes(IN CONST MAP* Map, IN UINT64 Lacking, OUT UwRange* Annexes) {
    for (UwRange Free = HighestFree(Map, MAX_UINT64); Lacking != 0 && Free.size != 0;
         Free = HighestFree(Map, Free.start)) {
        // Once all are in use, the smallest gives way.
        UwRange* Smallest = Annexes;
        for (UINTN Index = 1; Index < UW_MAX_ANNEXES; Index++) {
            Smallest = Annexes[Index].size < Smallest->size ? &Annexes[Index] : Smallest;
        }
        if (Free.size > Smallest->size) {
            Lacking += Smallest->size;
            Smallest->size = MIN(Free.size, Lacking);
            Smallest->start = Free.start + Free.size - Smallest->size;
            Lacking -= Smallest->size;
        }
    }
    return Lacking == 0;
}

STATIC REFUSAL PlacePool(IN CONST MAP* Map, IN UINT32 PoolMib, IN OUT UwBootInfo* Info) {
    UINT64 Ram = 0;
    for (UINTN Index = 0; Index < Map->Size / Map->Stride; Index++) {
        CONST EFI_MEMORY_DESCRIPTOR* Entry = EntryAt(Map, Index);
        Ram += IsRam(Entry) ? EFI_PAGES_TO_SIZE(Entry->NumberOfPages) : 0;
    }
    CONST UINT64 Pool = PoolMib != 0 ? (UINT64)PoolMib * SIZE_1MB
                                     : (UINT64)MIN_POOL_MIB * SIZE_1MB +
                                           ALIGN_VALUE(Ram / RAM_BYTES_PER_POOL_BYTE, SIZE_1MB);
    CONST UINT64 Reservable =
        MIN(MAX(Ram / RAM_BYTES_PER_RESERVED_BYTE, ALWAYS_RESERVABLE), MOST_RESERVED);
    CONST UINT64 Annexed = ALIGN_VALUE(Pool - MIN(Pool, Reservable), ANNEX_ALIGNMENT);
    Info->pool_size = Pool - Annexed;

    UwRange Chosen[UW_MAX_ANNEXES] = {{0}};
    BOOLEAN Fits = ChooseAnnexes(Map, Annexed, Chosen);
    for (UINTN Index = 0; Fits && Index < UW_MAX_ANNEXES && Chosen[Index].size != 0; Index++) {
        EFI_PHYSICAL_ADDRESS Start = Chosen[Index].start;
        Fits = !EFI_ERROR(gBS->AllocatePages(AllocateAddress, EfiReservedMemoryType,
                                             EFI_SIZE_TO_PAGES(Chosen[Index].size), &Start));
        Info->annexes[Index] = Fits ? Chosen[Index] : (UwRange){0};
    }
    return Fits ? NULL
                : Refuse("there is no room for a pool of %lu MiB in %lu MiB of RAM: lower `pool`",
                         Pool / SIZE_1MB, Ram / SIZE_1MB);
}

REFUSAL DescribeMemory(IN UINT32 PoolMib, IN OUT UwBootInfo* Info) {
    MAP Map;
    REFUSAL Refusal = ReadMap(&Map);
    if (Refusal == NULL) {
        Refusal = PlacePool(&Map, PoolMib, Info);
        FreePool(Map.Entries);
    }
    Refusal = Refusal != NULL ? Refusal : ReadMap(&Map);
    if (Refusal == NULL) {
        Refusal = MergeRam(&Map, Info);
        FreePool(Map.Entries);
    }
    return Refusal;
}

BOOLEAN IsInRam(IN UINT64 Address) {
    MAP Map;
    if (ReadMap(&Map) != NULL) {
        return TRUE;
    }
    BOOLEAN Found = FALSE;
    for (UINTN Index = 0; Index < Map.Size / Map.Stride; Index++) {
        CONST EFI_MEMORY_DESCRIPTOR* Entry = EntryAt(&Map, Index);
        Found |= IsRam(Entry) &&
                 Address - Entry->PhysicalStart < EFI_PAGES_TO_SIZE(Entry->NumberOfPages);
    }
    FreePool(Map.Entries);
    return Found;
}

VOID FreeAnnexes(IN OUT UwBootInfo* Info) {
    for (UINTN Index = 0; Index < UW_MAX_ANNEXES; Index++) {
        UwRange* Annex = &Info->annexes[Index];
        if (Annex->size != 0) {
            gBS->FreePages(Annex->start, EFI_SIZE_TO_PAGES(Annex->size));
            *Annex = (UwRange){0};
        }
    }
}

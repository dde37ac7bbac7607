/** @file
  The memory manager. See Nt.h.
**/
#include "Nt.h"

#define SELF_SLOT 0x1edULL
#define HYPERSPACE_SLOT 0x1ee // For tables of the kernel's that are each process's own.
#define KERNEL_SLOT (TABLE_ENTRIES / 2)
#define ROOT_LEVEL 4
#define KERNEL_PCID 2
#define USER_PCID 1

#define KERNEL_ENTRY (ENTRY_PRESENT | ENTRY_WRITABLE)
#define USER_ENTRY (KERNEL_ENTRY | ENTRY_USER)
#define ENTRY_IN_TRANSITION BIT11

/// Hands out the frame that was freed last, or else a new one.
typedef struct {
    UINT64 Freed, Next;
    INT64 Step;
} FRAME_LIST;

STATIC FRAME_LIST mLists[2]; // From the two ends of the largest free region.
STATIC UINT64 mSystemRoot;
STATIC NT_SPACE mCurrent;
STATIC BOOLEAN mHasPcids;
STATIC BOOLEAN mUserTlbIsStale;

STATIC volatile UINT64* WordsOf(IN UINT64 Frame) {
    return (UINT64*)(KERNEL_ALIAS + Frame);
}

STATIC UINT64 TakeFrame(IN OUT FRAME_LIST* List) {
    UINT64 Frame = List->Freed;
    if (Frame != 0) {
        List->Freed = WordsOf(Frame)[TABLE_ENTRIES - 1];
    } else {
        Frame = List->Next += List->Step;
    }
    ZeroMem((VOID*)WordsOf(Frame), EFI_PAGE_SIZE);
    return Frame;
}

UINT64 NewFrame(VOID) {
    return TakeFrame(&mLists[0]);
}

STATIC VOID FreeFrame(IN UINT64 Frame) {
    FRAME_LIST* List = &mLists[Frame > mLists[0].Next];
    WordsOf(Frame)[TABLE_ENTRIES - 1] = List->Freed;
    List->Freed = Frame;
}

/// Where the self-map shows the entry for an address. Level 1 is that of the page tables.
STATIC volatile UINT64* EntryFor(IN UINT64 Address, IN UINTN Level) {
    for (; Level != 0; Level--) {
        Address = KERNEL_ALIAS | SELF_SLOT * SIZE_512GB |
                  Address % SIZE_256TB / EFI_PAGE_SIZE * sizeof(UINT64);
    }
    return (UINT64*)Address;
}

/// The kernel's own root must not run user code, if there is a shadow for that.
STATIC VOID SetEntry(IN UINT64 Address, IN UINTN Level, IN UINT64 Entry) {
    if (Level == ROOT_LEVEL && mCurrent.Shadow != 0) {
        WordsOf(mCurrent.Shadow)[Address / SIZE_512GB] = Entry;
        Entry |= Entry != 0 ? ENTRY_NO_EXECUTE : 0;
    }
    *EntryFor(Address, Level) = Entry;
}

STATIC VOID LoadAndFlush(VOID) {
    AsmWriteCr3(mCurrent.Root | (mHasPcids ? KERNEL_PCID : 0));
    mUserTlbIsStale = TRUE;
}

STATIC UINT64 NewKernelRoot(IN OUT FRAME_LIST* List) {
    CONST UINT64 Root = TakeFrame(List);
    WordsOf(Root)[KERNEL_SLOT] = WordsOf(gKernelRoot)[KERNEL_SLOT];
    WordsOf(Root)[SELF_SLOT] = Root | KERNEL_ENTRY | ENTRY_NO_EXECUTE;
    WordsOf(Root)[HYPERSPACE_SLOT] = NewFrame() | KERNEL_ENTRY | ENTRY_NO_EXECUTE;
    return Root;
}

VOID StartNtPaging(VOID) {
    CONST EFI_MEMORY_DESCRIPTOR* Free = LargestFreeRegion();
    mLists[0] = (FRAME_LIST){0, Free->PhysicalStart, EFI_PAGE_SIZE};
    mLists[1] = (FRAME_LIST){0, Free->PhysicalStart + EFI_PAGES_TO_SIZE(Free->NumberOfPages),
                             -EFI_PAGE_SIZE};
    CPUID_VERSION_INFO_ECX Features;
    AsmCpuid(CPUID_VERSION_INFO, NULL, NULL, &Features.Uint32, NULL);
    mHasPcids = Features.Bits.PCID;
    AsmWriteCr4(AsmReadCr4() | (mHasPcids ? CR4_PCID : 0));
    AsmMsrOr64(MSR_IA32_EFER, EFER_NO_EXECUTE);
    mSystemRoot = NewKernelRoot(&mLists[0]);
    Attach(NULL);
}

// The two roots take turns at the two ends of memory.
NT_SPACE NewSpace(IN BOOLEAN HasShadow) {
    STATIC UINTN Count;
    CONST UINTN End = Count++ % 2;
    NT_SPACE Space = {NewKernelRoot(&mLists[End]), HasShadow ? TakeFrame(&mLists[1 - End]) : 0};
    if (HasShadow) {
        WordsOf(Space.Shadow)[KERNEL_SLOT] = WordsOf(gKernelRoot)[KERNEL_SLOT];
    }
    return Space;
}

VOID FreeSpace(IN NT_SPACE Space) {
    FreeFrame(WordsOf(Space.Root)[HYPERSPACE_SLOT] & ENTRY_FRAME);
    CONST UINT64 Roots[] = {Space.Root, Space.Shadow};
    for (UINTN Index = 0; Index < ARRAY_SIZE(Roots) && Roots[Index] != 0; Index++) {
        ZeroMem((VOID*)WordsOf(Roots[Index]), EFI_PAGE_SIZE);
        FreeFrame(Roots[Index]);
    }
}

VOID Attach(IN CONST NT_SPACE* Space OPTIONAL) {
    mCurrent = Space != NULL ? *Space : (NT_SPACE){mSystemRoot, 0};
    LoadAndFlush();
}

VOID MapPage(IN UINT64 Address, IN UINT64 Frame) {
    for (UINTN Level = ROOT_LEVEL; Level > 1; Level--) {
        if (*EntryFor(Address, Level) == 0) {
            SetEntry(Address, Level, NewFrame() | USER_ENTRY);
        }
    }
    SetEntry(Address, 1, Frame | USER_ENTRY);
}

VOID TrimUserHalf(VOID) {
    for (UINT64 Address = 0; Address < SIZE_128TB; Address += SIZE_512GB) {
        CONST UINT64 Frame = *EntryFor(Address, ROOT_LEVEL) & ENTRY_FRAME;
        if (Frame != 0) {
            SetEntry(Address, ROOT_LEVEL, Frame | ENTRY_IN_TRANSITION);
        }
    }
    LoadAndFlush();
}

BOOLEAN Untrim(IN UINT64 Address) {
    CONST UINT64 Entry = *EntryFor(Address, ROOT_LEVEL);
    CONST BOOLEAN IsTrimmed = (Entry & ENTRY_IN_TRANSITION) != 0;
    if (IsTrimmed) {
        SetEntry(Address, ROOT_LEVEL, (Entry & ENTRY_FRAME) | USER_ENTRY);
    }
    return IsTrimmed;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the paging has levels.
STATIC VOID DeleteEntry(IN UINT64 Address, IN UINTN Level, IN UINT64 SharedFrame) {
    CONST UINT64 Frame = *EntryFor(Address, Level) & ENTRY_FRAME;
    if (Frame == 0) {
        return;
    }
    for (UINT64 Index = 0; Level > 1 && Index < TABLE_ENTRIES; Index++) {
        DeleteEntry(Address + (EFI_PAGES_TO_SIZE(Index) << TABLE_BITS * (Level - 2)), Level - 1,
                    SharedFrame);
    }
    SetEntry(Address, Level, 0);
    if (Frame != SharedFrame) {
        FreeFrame(Frame);
    }
}

VOID DeleteUserHalf(IN UINT64 SharedFrame) {
    for (UINT64 Address = 0; Address < SIZE_128TB; Address += SIZE_512GB) {
        Untrim(Address);
        DeleteEntry(Address, ROOT_LEVEL, SharedFrame);
    }
    LoadAndFlush();
}

UINT64 RunThread(IN UINT64 Rip, IN UINT64 Argument) {
    if (mCurrent.Shadow == 0) {
        return EnterUser(Rip, Argument, 0, 0);
    }
    CONST UINT64 UserTag = USER_PCID | (mUserTlbIsStale ? 0 : CR3_KEEP_TLB);
    mUserTlbIsStale = FALSE;
    return EnterUser(Rip, Argument, mCurrent.Shadow | (mHasPcids ? UserTag : 0),
                     mCurrent.Root | (mHasPcids ? KERNEL_PCID | CR3_KEEP_TLB : 0));
}

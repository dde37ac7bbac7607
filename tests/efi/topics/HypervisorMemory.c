/** @file
  A kernel that goes for the hypervisor's memory. Only for a watched machine.
**/
#include "Topics.h"

#include "Pci.h"

#define ALERT_PAUSE (2 * SECOND) // Lets the next attempt have an alert of its own.

STATIC UINT64 mBase;
STATIC UINT64 mSize;
STATIC volatile UINT64 mWritersDone;

VOID FindHypervisor(OUT UINT64* Base, OUT UINT64* Size) {
    *Base = *Size = 0;
    FOR_EACH_REGION(Region) {
        if (Region->Type == EfiReservedMemoryType && (Region->Attribute & EFI_MEMORY_WB) != 0 &&
            EFI_PAGES_TO_SIZE(Region->NumberOfPages) > *Size) {
            *Base = Region->PhysicalStart;
            *Size = EFI_PAGES_TO_SIZE(Region->NumberOfPages);
        }
    }
}

STATIC UINT64 AllBitsIn(IN UINT64 Start, IN UINT64 Size) {
    UINT64 Bits = 0;
    for (UINT64 Offset = 0; Offset < Size; Offset += sizeof Bits) {
        Bits |= *(volatile UINT64*)(Start + Offset);
    }
    return Bits;
}

/// Runs the code with RDI at each page in turn, and reports all the bits that it left in RAX.
#define ON_EACH_PAGE(Name, ...)                                                                    \
    do {                                                                                           \
        Begin(Name);                                                                               \
        UINT64 Bits = 0;                                                                           \
        for (UINT64 Page = mBase; Page < mBase + mSize; Page += EFI_PAGE_SIZE) {                   \
            CONST RESULT Result = TRY(__VA_ARGS__, .Rdi = Page);                                   \
            Bits |= Result.Trap.Taken ? MAX_UINT64 : Result.Rax;                                   \
        }                                                                                          \
        ReportValue("memory." Name, Bits);                                                         \
    } while (FALSE)

STATIC VOID Begin(IN CONST CHAR8* Name) {
    Sleep(ALERT_PAUSE);
    Mark(Name);
}

STATIC VOID WriteEachPage(VOID) {
    for (UINT64 Page = mBase; Page < mBase + mSize; Page += EFI_PAGE_SIZE) {
        *(volatile UINT64*)Page = MAX_UINT64;
    }
    __atomic_add_fetch(&mWritersDone, 1, __ATOMIC_SEQ_CST);
}

STATIC VOID Read(VOID) {
    Begin("read");
    ReportValue("memory.read", AllBitsIn(mBase, mSize));
    UINT8* Copy = NewPages(1);
    UINT64 Bits = 0;
    for (UINT64 Page = mBase; Page < mBase + mSize; Page += EFI_PAGE_SIZE) {
        SetMem(Copy, EFI_PAGE_SIZE, MAX_UINT8);
        TRY("rep movsb", .Rsi = Page, .Rdi = (UINT64)Copy, .Rcx = EFI_PAGE_SIZE);
        Bits |= AllBitsIn((UINT64)Copy, EFI_PAGE_SIZE);
    }
    ReportValue("memory.copy-out", Bits);

    // The hypervisor carries this one out itself. All ones is what an empty bus gives.
    TRY("outsd", .Rsi = mBase, .Rdx = PCI_ADDRESS_PORT);
    CONST UINT32 Sent = IoRead32(PCI_ADDRESS_PORT);
    IoWrite32(PCI_ADDRESS_PORT, MAX_UINT32);
    ReportFlag("memory.outs-sends-all-ones", Sent == IoRead32(PCI_ADDRESS_PORT));

    // Zeros are `add [rax], al`.
    CONST RESULT Jump = TRY("jmp rdi", .Rdi = mBase + EFI_PAGE_SIZE, .Rax = UNMAPPED);
    ReportFlag("memory.runs-as-zeros", Jump.Trap.Rip == Jump.Rdi && Jump.Trap.Cr2 == UNMAPPED);

    UINT64* Root = (UINT64*)NewRoot();
    Root[UNMAPPED / SIZE_512GB] = mBase | ENTRY_PRESENT;
    AsmWriteCr3((UINT64)Root);
    ReportTrap("memory.as-a-page-table", TRY("mov al, [rsi]", .Rsi = UNMAPPED));
    AsmWriteCr3(gKernelRoot);
    ReportTrap("memory.as-microcode", TryWriteMsr(MSR_IA32_BIOS_UPDT_TRIG, mBase + EFI_PAGE_SIZE));
}

STATIC VOID Write(VOID) {
    ON_EACH_PAGE("store", "mov [rdi], rbx; mov rax, [rdi]", .Rbx = MAX_UINT64);
    ON_EACH_PAGE("exchange", "xchg [rdi], rax; or rax, [rdi]", .Rax = MAX_UINT64);
    ON_EACH_PAGE("add", "lock xadd [rdi], rax; or rax, [rdi]", .Rax = MAX_UINT64);
    ON_EACH_PAGE("fxsave", "fxsave [rdi]; mov rax, [rdi]", .Rax = 0);
    ON_EACH_PAGE("ins", "insd; mov eax, [rdi - 4]", .Rdx = PM_TIMER_PORT);
    SelectIde(0);
    ON_EACH_PAGE("trapped-ins", "insd; mov eax, [rdi - 4]", .Rdx = PCI_DATA_PORT);

    Begin("across-pages");
    ReportValue("memory.across-pages", TRY("mov [rdi], rbx; mov rax, [rdi]", .Rbx = MAX_UINT64,
                                           .Rdi = mBase + EFI_PAGE_SIZE - 1)
                                           .Rax);
    Begin("fill");
    ReportValue(
        "memory.fill",
        TRY("rep stosq", .Rax = MAX_UINT64, .Rdi = mBase, .Rcx = mSize / sizeof(UINT64)).Rcx);

    Begin("two-cpus");
    StartOtherCpu(WriteEachPage, MILLISECOND);
    WriteEachPage();
    ReportFlag("memory.both-cpus-finish", Reaches(&mWritersDone, CPUS));
    StopOtherCpu();
    ReportValue("memory.two-cpus", AllBitsIn(mBase, mSize));
}

VOID TryHypervisorMemory(VOID) {
    FindHypervisor(&mBase, &mSize);
    ReportValue("memory.base", mBase);
    ReportValue("memory.size", mSize);
    Read();
    Write();
}

/// Over its memory, or over the decimal address of the argument.
VOID TryApicOverHypervisor(VOID) {
    FindHypervisor(&mBase, &mSize);
    CONST UINT64 Place = *gArgument != '\0' ? AsciiStrDecimalToUint64(gArgument) : mBase;
    Mark("apic");
    CONST UINT64 Old = AsmReadMsr64(MSR_IA32_APIC_BASE);
    ReportTrap("apic.over-the-hypervisor",
               TryWriteMsr(MSR_IA32_APIC_BASE, Place | (Old & APIC_BASE_FLAGS)));
    ReportFlag("apic.stays", AsmReadMsr64(MSR_IA32_APIC_BASE) == Old);
}

/** @file
  Writes to the root of a space, which the hypervisor emulates if they are plain.
**/
#include "Topics.h"

#define WORD 0x0123456789abcdef

/// Whether the code leaves that value in the spare entry, given its address in RDI.
#define STORE(Name, Value, Code, ...)                                                              \
    *Spare = 0;                                                                                    \
    TRY(Code, .Rax = WORD, .Rdi = (UINT64)Spare, __VA_ARGS__);                                     \
    ReportFlag("store." Name, *Spare == (UINT64)(Value))

STATIC VOID TryForms(IN volatile UINT64* Spare) {
    STORE("register", WORD, "mov [rdi], rax");
    STORE("immediate", -2, "mov qword ptr [rdi], -2");
    STORE("displaced", WORD, "lea r8, [rdi + 0x1000]; mov [r8 - 0x1000], rax");
    STORE("indexed", WORD, "mov r8, -3; mov [rdi + 8 * r8 + 24], rax");
    STORE("on-the-stack", WORD, "xchg rsp, rdi; mov [rsp], rax; xchg rsp, rdi");
    STORE("narrow", (UINT32)WORD, "mov [rdi], eax");
    STORE("misaligned", (UINT64)WORD << 32, "mov [rdi + 4], rax");
    STORE("short-address", WORD, "bts rdi, 60; mov [edi], rax");
    STORE("exchange", WORD, "xchg [rdi], rax; add [rdi], rax");
}

/// The root's first entry stays as it is. Only the second half of the word faults.
STATIC VOID TryAcrossPages(IN volatile UINT64* Root) {
    CONST UINT64 First = Root[0];
    TRY("mov [rdi - 4], rax", .Rax = First << 32 | 0x5555, .Rdi = (UINT64)Root);
    ReportFlag("store.across-pages", Root[-1] >> 32 == 0x5555 && Root[0] == First);
}

STATIC VOID TryDirtyBit(IN volatile UINT64* Root) {
    volatile UINT64* Leaf = (UINT64*)(Root[0] & ENTRY_FRAME) + (UINT64)Root / SIZE_1GB;
    CONST RESULT Run = TRY("btr qword ptr [rsi], 6; invlpg [rdi]; mov [rdi], rax; mov rax, [rsi]",
                           .Rsi = (UINT64)Leaf, .Rdi = SpareEntryOf((UINT64)Root));
    ReportFlag("store.marks-dirty", (Run.Rax & BIT6) != 0);
}

VOID TryStores(VOID) {
    UINT64* Root = (UINT64*)NewPages(2) + TABLE_ENTRIES;
    CopyMem(Root, (VOID*)gKernelRoot, EFI_PAGE_SIZE);
    EnterSpace((UINT64)Root);
    TryForms((UINT64*)SpareEntryOf((UINT64)Root));
    TryAcrossPages(Root);
    TryDirtyBit(Root);
    EndSpace((UINT64)Root);
}

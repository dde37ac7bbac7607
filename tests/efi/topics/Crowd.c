/** @file
  More address spaces at once than the smallest pool can track.
**/
#include "Topics.h"

#define SPACES 50000

VOID TryCrowd(VOID) {
    CONST EFI_MEMORY_DESCRIPTOR* Free = LargestFreeRegion();
    CONST UINT64 First = Free->PhysicalStart;
    CONST UINT64 End = First + EFI_PAGES_TO_SIZE(MIN(Free->NumberOfPages, SPACES));
    ReportValue("crowd.spaces", EFI_SIZE_TO_PAGES(End - First));
    Mark("crowd begins");
    for (UINT64 Root = First; Root < End; Root += EFI_PAGE_SIZE) {
        EnterSpace((UINT64)CopyMem((VOID*)Root, (VOID*)gKernelRoot, EFI_PAGE_SIZE));
        AsmWriteCr3(gKernelRoot); // Or the next, which has the same user pages, would be its twin.
    }
    Mark("crowd ends");
    for (UINT64 Root = First; Root < End; Root += EFI_PAGE_SIZE) {
        EndSpace(Root);
    }
    Mark("crowd has gone");
    EnterSpace(End - EFI_PAGE_SIZE);
    EndSpace(End - EFI_PAGE_SIZE);
}

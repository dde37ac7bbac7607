/** @file
  Runs code on every CPU. One that was left out would be the guest's way to the bare machine.
**/
#include <PiDxe.h>

#include "Loader.h"

#include <Protocol/MpService.h>
#include <Register/Intel/Cpuid.h>

#define TIMEOUT_MICROSECONDS 30000000

typedef struct {
    CPU_STEP Step;
    REFUSAL Refusal;
    UINT32 Done;
} ROUND;

STATIC EFI_MP_SERVICES_PROTOCOL* mServices;
STATIC UINT32 mCount;

BOOLEAN HasRdrand(VOID) {
    CPUID_VERSION_INFO_ECX Features = {.Uint32 = 0};
    AsmCpuid(CPUID_VERSION_INFO, NULL, NULL, &Features.Uint32, NULL);
    return Features.Bits.RDRAND;
}

REFUSAL CountCpus(OUT UINT32* Count) {
    UINTN Present = 0;
    UINTN Enabled = 0;
    if (EFI_ERROR(gBS->LocateProtocol(&gEfiMpServiceProtocolGuid, NULL, (VOID**)&mServices)) ||
        EFI_ERROR(mServices->GetNumberOfProcessors(mServices, &Present, &Enabled))) {
        return "the firmware cannot start the other CPUs: update the firmware";
    }
    if (Enabled != Present) {
        return Refuse("the firmware has enabled only %lu of %lu CPUs: enable them all in its setup",
                      Enabled, Present);
    }
    if (Present > UW_MAX_CPUS) {
        return Refuse("there are more than %u CPUs: use a smaller machine", UW_MAX_CPUS);
    }
    *Count = mCount = (UINT32)Present;
    return NULL;
}

STATIC VOID EFIAPI TakeTurn(IN OUT VOID* Context) {
    ROUND* Round = Context;
    if (Round->Refusal == NULL) {
        Round->Refusal = Round->Step();
        Round->Done += Round->Refusal == NULL;
    }
}

REFUSAL OnEveryCpu(IN CPU_STEP Step, OUT UINT32* Done) {
    STATIC ROUND Round; // A CPU that was too slow may still use it after this returns.
    Round = (ROUND){.Step = Step};
    if (mCount > 1) {
        CONST EFI_STATUS Status = mServices->StartupAllAPs(mServices, TakeTurn, TRUE, NULL,
                                                           TIMEOUT_MICROSECONDS, &Round, NULL);
        if (Round.Refusal == NULL && Round.Done != mCount - 1) {
            Round.Refusal =
                Refuse("only %u of the other %u CPUs answered (%r): update the firmware",
                       Round.Done, mCount - 1, Status);
        }
    }
    TakeTurn(&Round);
    *Done = Round.Done;
    return Round.Refusal;
}

/** @file
  Gathers what the hypervisor must know of the machine, and finds what would keep it from starting.
**/
#include "Loader.h"

/// It need only differ from other boots; it is no secret.
STATIC UINT64 MakeBootId(IN CONST IMAGE* Image, IN CONST UwBootInfo* Info) {
    UINT64 Seeds[4] = {AsmReadTsc(), Info->unix_time,
                       ReadUnaligned64((CONST UINT64*)Info->settings_hash)};
    if (HasRdrand()) {
        AsmRdRand64(&Seeds[3]);
    }
    UINT64 Digest[UW_SHA256_SIZE / sizeof(UINT64)];
    Image->Call->sha256(Seeds, sizeof Seeds, (UINT8*)Digest);
    return Digest[0];
}

STATIC VOID ApplySettings(IN CONST SETTINGS* Settings, IN OUT UwBootInfo* Info) {
    enum { GIGABIT = 1000000000 };
    Info->baud = Settings->LinkIsEthernet ? GIGABIT : Settings->Baud;
    Info->services = Settings->Services;
    Info->panic_after = Settings->PanicAfter;
    Info->lossless = Settings->Lossless;
    Info->orders = Settings->Orders;
    Info->inflation = Settings->Inflation;
    Info->os_microcode = Settings->OsMicrocode;
    CopyMem(Info->machine, Settings->Machine, sizeof Info->machine);
}

REFUSAL SurveyCpus(IN CONST IMAGE* Image, IN OUT UwBootInfo* Info) {
    UINT32 Checked = 0;
    CONST REFUSAL Refusal = CountCpus(&Info->cpus);
    return Refusal != NULL ? Refusal : OnEveryCpu(Image->Call->check_cpu, &Checked);
}

REFUSAL SurveyBoard(IN CONST IMAGE* Image, IN CONST SETTINGS* Settings, IN OUT UwBootInfo* Info) {
    REFUSAL Refusal = DescribeMemory(Settings->PoolMib, Info);
    Refusal = Refusal != NULL ? Refusal : DescribeTime(Info);
    if (Refusal == NULL) {
        Info->acpi_root = FindAcpiRoot();
        DescribePower(&Info->power);
        DescribeIoApics(Info);
        DescribeTimers(&Info->timers);
        ApplySettings(Settings, Info);
        Info->boot_id = MakeBootId(Image, Info);
        Info->reserved.size = Image->Call->measure(Info);
    }
    return Refusal;
}

REFUSAL Survey(IN CONST IMAGE* Image, IN CONST SETTINGS* Settings, IN OUT UwBootInfo* Info) {
    REFUSAL Refusal = SurveyCpus(Image, Info);
    Refusal = Refusal != NULL ? Refusal : DescribePartitions(Settings, Info);
    Refusal = Refusal != NULL ? Refusal : DescribeNetwork(Settings, &Info->network);
    Refusal = Refusal != NULL ? Refusal : SurveyBoard(Image, Settings, Info);
    return Refusal != NULL ? Refusal : Image->Call->check_machine(Info);
}

REFUSAL Reserve(IN EFI_MEMORY_TYPE Type, IN CONST UwBootInfo* Info, OUT IMAGE* Resident) {
    return EFI_ERROR(OpenImage(Type, Info->reserved.size, Resident))
               ? Refuse("there is no %lu MiB of free memory in one piece below 4 GiB: lower `pool`",
                        ALIGN_VALUE(Info->reserved.size, SIZE_1MB) / SIZE_1MB)
               : NULL;
}

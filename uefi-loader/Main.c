/** @file
  Reads the settings, starts the hypervisor, and hands over to the operating system's loader.

  Everything that can fail is tried before the first CPU is virtualized. Until then a failure leaves
  the machine as it was, and the settings decide whether it halts or boots unwatched. The exception
  is a commit that cannot be finished: then it always halts.
**/
#include "Loader.h"

#include <Library/CpuLib.h>

#define SETTINGS_FILE L"underwatch.conf"

STATIC SETTINGS mSettings;
STATIC UwBootInfo mInfo;
STATIC UINT32 mLaunched;

STATIC REFUSAL ReadSettings(IN CONST IMAGE* Image) {
    CONST CHAR8* Services[MAX_SERVICES + 1] = {NULL};
    for (UINT32 Index = 0; Index < MAX_SERVICES; Index++) {
        Services[Index] = Image->Call->service_name(Index);
    }

    VOID* Data = NULL;
    UINTN Size = 0;
    CONST EFI_STATUS Status = ReadOwnFile(SETTINGS_FILE, &Data, &Size);
    SETTINGS_ERROR Error;
    CONST BOOLEAN Parsed = ParseSettings(Data, Size, Services, &mSettings, &Error);
    if (EFI_ERROR(Status)) {
        return Refuse("cannot read %s (%r): put it beside underwatch.efi", SETTINGS_FILE, Status);
    }
    Image->Call->sha256(Data, Size, mInfo.settings_hash);
    FreePool(Data);

    if (Parsed) {
        return NULL;
    }
    if (Error.Line == 0) {
        return Refuse("%s: %a", SETTINGS_FILE, Error.Problem);
    }
    return Refuse("%s line %u, \"%a\": %a", SETTINGS_FILE, Error.Line, Error.Text, Error.Problem);
}

STATIC EFI_STATUS HashOwnFile(IN CONST IMAGE* Image) {
    VOID* Data = NULL;
    UINTN Size = 0;
    CONST EFI_STATUS Status = ReadOwnFile(NULL, &Data, &Size);
    if (!EFI_ERROR(Status)) {
        Image->Call->sha256(Data, Size, mInfo.image_hash);
        FreePool(Data);
    }
    return Status;
}

/// It need only differ from other boots; it is no secret.
STATIC UINT64 MakeBootId(IN CONST IMAGE* Image) {
    enum { FEATURES_LEAF = 1, HAS_RDRAND = BIT30 };
    UINT32 Features = 0;
    AsmCpuid(FEATURES_LEAF, NULL, NULL, &Features, NULL);

    UINT64 Seeds[4] = {AsmReadTsc(), mInfo.unix_time,
                       ReadUnaligned64((UINT64*)mInfo.settings_hash)};
    if ((Features & HAS_RDRAND) != 0) {
        AsmRdRand64(&Seeds[3]);
    }
    UINT64 Digest[UW_SHA256_SIZE / sizeof(UINT64)];
    Image->Call->sha256(Seeds, sizeof Seeds, (UINT8*)Digest);
    return Digest[0];
}

STATIC VOID ApplySettings(VOID) {
    mInfo.uart_port = mSettings.Port;
    mInfo.baud = mSettings.Baud;
    mInfo.services = mSettings.Services;
    mInfo.panic_after = mSettings.PanicAfter;
    mInfo.lossless = mSettings.Lossless;
    mInfo.orders = mSettings.Orders;
    mInfo.inflation = mSettings.Inflation;
    mInfo.os_microcode = mSettings.OsMicrocode;
    CopyMem(mInfo.machine, mSettings.Machine, sizeof mInfo.machine);
}

/// Checks the machine and fills in mInfo, with the help of a copy of the image.
STATIC REFUSAL Survey(IN CONST IMAGE* Image) {
    UINT32 Checked = 0;
    REFUSAL Refusal = CountCpus(&mInfo.cpus);
    Refusal = Refusal != NULL ? Refusal : OnEveryCpu(Image->Call->check_cpu, &Checked);
    Refusal = Refusal != NULL ? Refusal : DescribePartitions(&mSettings, &mInfo);
    Refusal = Refusal != NULL ? Refusal : DescribeMemory(mSettings.PoolMib, &mInfo);
    Refusal = Refusal != NULL ? Refusal : DescribeTime(&mInfo);
    if (Refusal == NULL) {
        mInfo.acpi_root = FindAcpiRoot();
        DescribePower(&mInfo.power);
        DescribeIoApics(&mInfo);
        DescribeTimers(&mInfo.timers);
        ApplySettings();
        mInfo.boot_id = MakeBootId(Image);
        mInfo.reserved.size = Image->Call->measure(&mInfo);
    }
    return Refusal;
}

/// The firmware neither calls nor relocates reserved memory, and the operating system avoids it.
STATIC REFUSAL Virtualize(VOID) {
    IMAGE Resident;
    if (EFI_ERROR(OpenImage(EfiReservedMemoryType, mInfo.reserved.size, &Resident))) {
        return Refuse("there is no %lu MiB of free memory in one piece below 4 GiB: lower `pool`",
                      ALIGN_VALUE(mInfo.reserved.size, SIZE_1MB) / SIZE_1MB);
    }
    mInfo.reserved.start = Resident.Base;

    REFUSAL Refusal = Resident.Call->prepare(&mInfo);
    if (Refusal == NULL) {
        Say("version %a, watching %u CPU%a", gVersion, mInfo.cpus, mInfo.cpus == 1 ? "" : "s");
        Refusal = OnEveryCpu(Resident.Call->launch, &mLaunched);
    }
    if (Refusal != NULL) {
        Refusal = Refuse("%a", Refusal); // It may point into the image.
        if (mLaunched == 0) {
            CloseImage(&Resident);
        } else {
            mSettings.BootOnFailure = FALSE; // Some CPUs are virtualized, and some are not.
        }
    }
    return Refusal;
}

STATIC REFUSAL StartHypervisor(IN CONST IMAGE* Image, OUT EFI_HANDLE* Next) {
    // Even with a bad setting, the port is wanted for the message and the loader for the fallback.
    REFUSAL BadSettings = ReadSettings(Image);
    BOOLEAN HasUart = UartOpen(&mSettings);
    CONST EFI_STATUS Hashed = HashOwnFile(Image); // Before a commit can replace it.

    BOOLEAN Finished = FALSE;
    CONST REFUSAL Unfinished = FinishCommit(&mSettings.Scratch, &Finished);
    if (Unfinished != NULL) {
        mSettings.BootOnFailure = FALSE;
        return Unfinished;
    }
    if (Finished) { // It may have changed the settings.
        BadSettings = ReadSettings(Image);
        HasUart = UartOpen(&mSettings);
    }

    CONST EFI_STATUS Loaded = LoadNextLoader(&mSettings, Next);
    if (BadSettings != NULL) {
        return BadSettings;
    }
    if (!HasUart) {
        return Refuse("there is no 16550 UART at port 0x%x: enable it in the firmware's setup, or "
                      "correct `port`",
                      mSettings.Port);
    }
    if (EFI_ERROR(Loaded)) {
        return Refuse("cannot load %s (%r): correct `next`", mSettings.Next, Loaded);
    }
    if (EFI_ERROR(Hashed)) {
        return Refuse("cannot read the loader's own file (%r): start it from a FAT volume", Hashed);
    }
    REFUSAL Refusal = Survey(Image);
    Refusal = Refusal != NULL ? Refusal : Virtualize();
    if (mLaunched == 0) {
        FreeAnnexes(&mInfo);
    }
    return Refusal;
}

STATIC VOID Halt(VOID) {
    Say("halted");
    gBS->SetWatchdogTimer(0, 0, 0, NULL); // Or the firmware would reset, and the message be gone.
    for (;;) {
        CpuSleep();
    }
}

// NOLINTNEXTLINE(misc-unused-parameters): the libraries keep both in globals.
EFI_STATUS EFIAPI UefiMain(IN EFI_HANDLE ImageHandle, IN EFI_SYSTEM_TABLE* SystemTable) {
    EFI_HANDLE Next = NULL;
    IMAGE Image;
    REFUSAL Refusal = EFI_ERROR(OpenImage(EfiLoaderCode, 0, &Image))
                          ? "the firmware has no memory left: add memory"
                          : StartHypervisor(&Image, &Next);
    if (Refusal != NULL) {
        Say("error: %a", Refusal);
        if (!mSettings.BootOnFailure) {
            Halt();
        }
        Say("booting unwatched");
    }
    CloseImage(&Image);

    // With no loader to start, returning lets the firmware try its next boot option.
    return Next != NULL ? gBS->StartImage(Next, NULL, NULL) : EFI_NOT_FOUND;
}

/** @file
  Reads the settings, starts the hypervisor, and hands over to the operating system's loader.

  Everything that can fail is tried before the first CPU is virtualized. Until then a failure leaves
  the machine as it was, and the settings decide whether it halts or boots unwatched. The exception
  is a commit that cannot be finished: then it always halts.
**/
#include "Loader.h"

#include <Library/CpuLib.h>

STATIC SETTINGS mSettings;
STATIC UwBootInfo mInfo;
STATIC UINT32 mLaunched;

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

/// The firmware neither calls nor relocates reserved memory, and the operating system avoids it.
STATIC REFUSAL Virtualize(VOID) {
    IMAGE Resident;
    REFUSAL Refusal = Reserve(EfiReservedMemoryType, &mInfo, &Resident);
    if (Refusal != NULL) {
        return Refusal;
    }
    mInfo.reserved.start = Resident.Base;

    TakeNetworkCard(&mInfo.network);
    Refusal = Resident.Call->prepare(&mInfo);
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

STATIC REFUSAL StartHypervisor(IN CONST IMAGE* Image, IN REFUSAL BadSettings,
                               OUT EFI_HANDLE* Next) {
    // Even with a bad setting, the port is wanted for the message and the loader for the fallback.
    PORT Port;
    REFUSAL NoLink = OpenLink(&mSettings, &Port);
    CONST EFI_STATUS Hashed = HashOwnFile(Image); // Before a commit can replace it.

    BOOLEAN Finished = FALSE;
    CONST REFUSAL Unfinished = FinishCommit(&mSettings.Scratch, &Finished);
    if (Unfinished != NULL) {
        mSettings.BootOnFailure = FALSE;
        return Unfinished;
    }
    if (Finished) { // It may have changed the settings.
        BadSettings = ReadSettings(Image, &mSettings, mInfo.settings_hash);
        NoLink = OpenLink(&mSettings, &Port);
    }
    mInfo.uart_port = Port.Uart;

    CONST REFUSAL NoNext = LoadNextLoader(&mSettings, Next);
    if (BadSettings != NULL) {
        return BadSettings;
    }
    if (NoLink != NULL || NoNext != NULL) {
        return NoLink != NULL ? NoLink : NoNext;
    }
    if (EFI_ERROR(Hashed)) {
        return Refuse("cannot read the loader's own file (%r): start it from a FAT volume", Hashed);
    }
    REFUSAL Refusal = Survey(Image, &mSettings, &mInfo);
    Refusal = Refusal != NULL ? Refusal : Virtualize();
    RestartNvmeDrivers(*Next);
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
    REFUSAL Refusal = NO_MEMORY;
    if (!EFI_ERROR(OpenImage(EfiLoaderCode, 0, &Image))) {
        Refusal = ReadSettings(&Image, &mSettings, mInfo.settings_hash);
        if (mSettings.Check || IsCheckInOptions()) {
            CONST EFI_STATUS Verdict = CheckMachine(&Image, &mSettings, Refusal);
            CloseImage(&Image);
            return Verdict;
        }
        Refusal = StartHypervisor(&Image, Refusal, &Next);
    }
    ZeroMem(mSettings.Network.key, sizeof mSettings.Network.key); // The guest gets this memory.
    ZeroMem(mInfo.network.key, sizeof mInfo.network.key);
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

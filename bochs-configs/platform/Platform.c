#include "Platform.h"

#include <IndustryStandard/Acpi.h>
#include <Library/UefiLib.h>
#include <Library/UefiRuntimeServicesTableLib.h>

// It has under QEMU, which hands it some.
STATIC BOOLEAN FirmwareHasAcpiTables(VOID) {
    return EfiLocateFirstAcpiTable(EFI_ACPI_2_0_FIXED_ACPI_DESCRIPTION_TABLE_SIGNATURE) != NULL;
}

EFI_STATUS EFIAPI PlatformMain(EFI_HANDLE ImageHandle, EFI_SYSTEM_TABLE* SystemTable) {
    (VOID) ImageHandle;
    (VOID) SystemTable;

    if (!StartProgramInOptions()) {
        EnableIdeChannels();
        EFI_STATUS Status = FirmwareHasAcpiTables() ? EFI_SUCCESS : InstallAcpiTables();
        if (EFI_ERROR(Status)) {
            Print(L"platform: error: cannot install the ACPI tables: %r\n", Status);
        } else {
            StartProgramsInFile();
        }
    }
    // Returning would leave the machine waiting in the firmware's shell.
    gRT->ResetSystem(EfiResetShutdown, EFI_ABORTED, 0, NULL);
    return EFI_ABORTED;
}

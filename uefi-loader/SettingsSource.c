/** @file
  Where the settings come from: the signed image itself, or else the file beside it.
**/
#include "Loader.h"

#include <Guid/GlobalVariable.h>
#include <Library/UefiRuntimeServicesTableLib.h>

#define SETTINGS_FILE L"underwatch.conf"

/// `underwatch sign` finds this by its marker and fills it in, and the signature then covers it.
/// tools/underwatch/installing/program.py has the other side.
STATIC volatile struct {
    CHAR8 Marker[32];
    UINT32 Size;
    UINT8 Text[SIZE_16KB];
} mSealed = {"underwatch sealed settings 1", 0, {0}};

BOOLEAN HasSealedSettings(VOID) {
    return mSealed.Size != 0;
}

BOOLEAN IsSecureBootOn(VOID) {
    UINT8 On = 0;
    UINTN Size = sizeof On;
    gRT->GetVariable(EFI_SECURE_BOOT_MODE_NAME, &gEfiGlobalVariableGuid, NULL, &Size, &On);
    return On != 0;
}

/// The caller frees the data.
STATIC REFUSAL Fetch(OUT VOID** Data, OUT UINTN* Size) {
    if (HasSealedSettings()) {
        CONST UINTN Sealed = MIN(mSealed.Size, sizeof mSealed.Text);
        *Data = AllocateCopyPool(Sealed, (CONST VOID*)mSealed.Text);
        *Size = *Data != NULL ? Sealed : 0;
        return *Data != NULL ? NULL : NO_MEMORY;
    }
    if (IsSecureBootOn()) { // Whoever could write the file could give the cable all of memory.
        return "Secure Boot is on, but the signature covers no settings: sign with "
               "`underwatch sign`";
    }
    CONST EFI_STATUS Status = ReadOwnFile(SETTINGS_FILE, Data, Size);
    return EFI_ERROR(Status)
               ? Refuse("cannot read %s (%r): put it beside underwatch.efi", SETTINGS_FILE, Status)
               : NULL;
}

REFUSAL ReadSettings(IN CONST IMAGE* Image, OUT SETTINGS* Settings, OUT UINT8* Hash) {
    CONST CHAR8* Services[MAX_SERVICES + 1] = {NULL};
    for (UINT32 Index = 0; Index < MAX_SERVICES; Index++) {
        Services[Index] = Image->Call->service_name(Index);
    }

    VOID* Data = NULL;
    UINTN Size = 0;
    CONST REFUSAL Refusal = Fetch(&Data, &Size);
    SETTINGS_ERROR Error;
    CONST BOOLEAN Parsed = ParseSettings(Data, Size, Services, Settings, &Error);
    if (Refusal != NULL) {
        return Refusal;
    }
    Image->Call->sha256(Data, Size, Hash);
    FreePool(ZeroMem(Data, Size)); // It may hold the link's key.

    if (Parsed) {
        return NULL;
    }
    if (Error.Line == 0) {
        return Refuse("%s: %a", SETTINGS_FILE, Error.Problem);
    }
    return Refuse("%s line %u, \"%a\": %a", SETTINGS_FILE, Error.Line, Error.Text, Error.Problem);
}

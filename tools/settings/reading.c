/** @file
  The loader's parser of underwatch.conf as a library, so that the host judges settings exactly as
  the loader will. tools/underwatch/installing/settings.py calls it.
**/
#include "uefi-loader/Settings.h"

#include <string.h>

typedef struct {
    CONST CHAR8* Problem;
    UINT32 Line;
    CHAR8 Text[sizeof((SETTINGS_ERROR*)NULL)->Text];
    CHAR16 Next[MAX_PATH_LENGTH + 1];
    BOOLEAN NextIsHere;
    BOOLEAN BootsOnFailure;
    BOOLEAN Checks;
} READING;

// EDK II's headers hide every symbol.
__attribute__((visibility("default"))) VOID ReadSettings(IN CONST VOID* Data, IN UINTN Size,
                                                         IN CONST CHAR8* CONST* Services,
                                                         OUT READING* Reading) {
    SETTINGS Settings;
    SETTINGS_ERROR Error;
    ParseSettings(Data, Size, Services, &Settings, &Error);
    *Reading = (READING){.Problem = Error.Problem,
                         .Line = Error.Line,
                         .NextIsHere = !Settings.FindNext && Settings.NextVolume == VolumeOwn,
                         .BootsOnFailure = Settings.BootOnFailure,
                         .Checks = Settings.Check};
    memcpy(Reading->Text, Error.Text, sizeof Reading->Text);
    memcpy(Reading->Next, Settings.Next, sizeof Reading->Next);
}

/** @file
  The keys of underwatch.conf, and what each one's value means.
**/
#pragma once

#include "Settings.h"
#include "SettingsText.h"

/// The default of `UartClock`, which depends on the port.
#define CLOCK_NOT_SET 1

typedef struct {
    SETTINGS* Settings;
    CONST CHAR8* CONST* Services;
} TARGET;

typedef struct {
    CONST CHAR8* Name;
    BOOLEAN (*Parse)(IN TEXT Value, IN TARGET Target); ///< A bad value changes nothing.
    CONST CHAR8* Remedy;
} KEY;

/// NULL if there is none. Bit tells it from all others.
CONST KEY* FindKey(IN TEXT Name, OUT UINT32* Bit);

VOID SetDefaults(IN TARGET Target);

#include "tools/uw/pauses.h"

#include "tools/uw/errors.h"

#include <stdint.h>
#include <stdlib.h>
#include <windows.h>
// It needs the types of windows.h.
#include <bcrypt.h>

enum { MILLISECONDS_A_SECOND = 1000 };

void pause_for(double seconds) {
    Sleep((DWORD)(seconds * MILLISECONDS_A_SECOND));
}

double random_fraction(void) {
    uint32_t bits = 0;
    if (BCryptGenRandom(NULL, (UCHAR*)&bits, sizeof bits, BCRYPT_USE_SYSTEM_PREFERRED_RNG) < 0) {
        exit(fail("Windows gives no random numbers: start again once it has booted"));
    }
    return bits / (UINT32_MAX + 1.0);
}

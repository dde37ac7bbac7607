#include "tools/uw/pauses.h"

#include "tools/uw/clock.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/random.h>

void pause_for(double seconds) {
    const int64_t time = (int64_t)(seconds * SECOND);
    nanosleep(&(struct timespec){time / SECOND, time % SECOND}, NULL);
}

// Early in a boot getrandom would block. The bytes that the kernel gives each program then serve.
double random_fraction(void) {
    static unsigned short state[3];
    static bool is_seeded;
    if (!is_seeded && getrandom(state, sizeof state, GRND_NONBLOCK) != sizeof state) {
        memcpy(state, (const void*)getauxval(AT_RANDOM), sizeof state);
    }
    is_seeded = true;
    return erand48(state);
}

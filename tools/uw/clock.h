#pragma once

#include <stdint.h>
#include <time.h>

enum { MILLISECOND = 1000000, SECOND = 1000000000 };

// Negative for the clock of a process that is gone.
static inline int64_t nanoseconds(clockid_t clock) {
    struct timespec time;
    return clock_gettime(clock, &time) == 0 ? time.tv_sec * SECOND + time.tv_nsec : -1;
}

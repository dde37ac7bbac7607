// Exit statuses, and the one line that goes with each.
#pragma once

#include <stdio.h>

enum { STATUS_FAILED = 1, STATUS_USAGE = 2, STATUS_TRY_AGAIN = 3 };

static inline void say(const char* line) {
    fprintf(stderr, "uw: %s\n", line);
}

static inline int fail(const char* reason) {
    say(reason);
    return STATUS_FAILED;
}

// Windows has no fork. Its Task Scheduler does this job.
#include "tools/uw/background.h"

#include "tools/uw/errors.h"

#include <stdlib.h>

void enter_background(void) {
    say("--background is for Linux: leave it out, and start uw from the Task Scheduler");
    exit(STATUS_USAGE);
}

void release_parent(void) {}

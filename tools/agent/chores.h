// What the agent needs both in the initramfs and on the root.
#pragma once

#include "fatal.h"

#include <sys/mount.h>
#include <sys/stat.h>

// How long it waits for the kernel.
enum { WAIT_STEPS = 500, WAIT_STEP_MICROSECONDS = 10000 };

static inline void mount_virtual(const char* type, const char* folder) {
    mkdir(folder, 0755);
    if (mount(type, folder, type, 0, NULL) != 0) {
        fatal("mount", folder);
    }
}

// Starts and stops a compartment. Its first process, the keeper, only holds the namespaces.
#pragma once

#include "tools/uw/box/store.h"

#include <sched.h>
#include <sys/types.h>

enum {
    NAMESPACES =
        CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP,
};

struct Keeper {
    pid_t pid;
    bool stays; // `start` was given, so it is not stopped when idle.
};

void load_modules(const struct Box* box);

// The caller must run from a read-only mount. It may be running already.
struct Keeper start_box(const struct Box* box, bool stays);

// It is idle if only the keeper is left.
void stop_unless_needed(const struct Box* box);

// Stops one that is idle, and refuses one that is not.
void need_stopped(const struct Box* box);

void need_no_commit(const struct Box* box);

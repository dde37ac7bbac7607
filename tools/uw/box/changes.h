// How a compartment's files differ from the system's.
#pragma once

#include "tools/uw/box/store.h"

#include <sys/stat.h>

// Files that a commit is still writing start so.
#define DRAFT_PREFIX ".uw-commit-"

struct Change {
    const char* path;
    const char* source;   // The compartment's file. For a deletion, the whiteout or null.
    mode_t inside;        // 0 for a deletion.
    mode_t outside;       // 0 for an addition.
    bool is_covered;      // A folder above it no longer shows the system's files.
    const char* conflict; // Null if there is none.
};

// A folder comes before what is in it.
struct Changes {
    struct Change* items;
    size_t count;
    size_t capacity;
};

// While finishing a commit that began at the time `resumed`, only later changes are conflicts.
struct Changes find_changes(const struct Box* box, int64_t resumed);

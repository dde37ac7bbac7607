// Arrays that only grow, so that a steady machine costs no allocation.
#pragma once

#include "tools/uw/errors.h"

#include <stdint.h>
#include <stdlib.h>

// Returns the array, with room for `count` items.
static inline void* reserve(void* items, size_t* capacity, size_t count, size_t item_size) {
    if (count <= *capacity) {
        return items;
    }
    *capacity = 2 * count;
    void* larger = *capacity <= SIZE_MAX / item_size ? realloc(items, *capacity * item_size) : NULL;
    if (larger == NULL) {
        say("no memory is left: free some, and start again");
        exit(STATUS_TRY_AGAIN);
    }
    return larger;
}

// The list that is handed in: what `ps` would show, as of the moment at which it is returned.
#pragma once

#include "hv/hypercall.h"

#include <stddef.h>

struct List {
    struct UwProcess* processes;
    size_t count;
};

// Exits if no list can be made, and warns if it would be incomplete.
void prepare_to_list(void);

// The list holds until the next call.
struct List list_processes(void);

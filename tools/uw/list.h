// The list that is handed in: what `ps` would show, as of the moment at which it is returned.
#pragma once

#include "hv/hypercall.h"

#include <stddef.h>

struct List {
    struct UwProcess* processes;
    size_t count;
};

// Needs open_proc. The list holds until the next call.
struct List list_processes(void);

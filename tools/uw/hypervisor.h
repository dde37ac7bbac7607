// The guest's end of hv/hypercall.h.
#pragma once

#include "hv/hypercall.h"

#include <stdbool.h>
#include <stddef.h>

bool is_watched(void);

// Pages the data in, and returns the hypervisor's status.
unsigned long hypercall(unsigned long call, const void* data, size_t size);

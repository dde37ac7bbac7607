// What `uw box` hands in as a process enters a compartment. Both C and C++ include this.
#pragma once

#include <stdint.h> // NOLINT(modernize-deprecated-headers)

// It calls prctl(UW_PRCTL_ENTER, &entry), which a hook answers with a status of hv/hypercall.h.
// Without the hook the kernel says EINVAL.
#define UW_PRCTL_ENTER 0x55570003

#define UW_MAX_COMPARTMENT_NAME 32U
#define UW_MAX_HOST_SERVICES 16U

// A file outside that the compartment may use, or a folder of such.
struct UwHostService {
    uint64_t inode;
    uint64_t device; // As the kernel numbers it.
};

struct UwEntry {
    char name[UW_MAX_COMPARTMENT_NAME]; // Filled up with zeros.
    uint32_t starts; // If it is 0, the compartment must be running, and keeps its services.
    uint32_t service_count;
    struct UwHostService services[UW_MAX_HOST_SERVICES];
};

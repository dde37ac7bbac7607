// How a guest program finds the hypervisor and hands it data. Both C and C++ include this.
#pragma once

#include <stdint.h> // NOLINT(modernize-deprecated-headers)

// CPUID with this leaf gives the signature in EBX, ECX and EDX.
#define UW_CPUID_LEAF 0x40000000U
#define UW_CPUID_SIGNATURE "Underwatch\0"

// VMCALL, at any privilege level: RAX is the call and then the status, RDI points to the data, and
// RSI is its size. A number that is not listed here raises #UD, as on a bare machine.
#define UW_CALL_MARK 0x55570001U   // Text.
#define UW_CALL_REPORT 0x55570002U // An array of UwProcess, by rising pid.

#define UW_MAX_MARK_SIZE 256U
#define UW_MAX_PROCESSES 8192U

// A process that has memory, which kernel threads and zombies have not.
struct UwProcess {
    uint32_t pid;
    uint32_t flags;
    uint64_t cpu_nanoseconds; // Of all its threads, since it began.
    char name[16];            // Filled up with zeros.
};

// It has no address space of its own that has run: it is a child of vfork, or was just forked.
#define UW_PROCESS_SPACELESS 1U

#define UW_STATUS_OK 0U
#define UW_STATUS_TOO_LONG 1U
#define UW_STATUS_UNREADABLE 2U // Touch the data, so that it is paged in, and call again.
#define UW_STATUS_TOO_FAST 3U   // Wait, and call again.
#define UW_STATUS_OFF 4U        // The service that takes this call is off.
#define UW_STATUS_NONSENSE 5U

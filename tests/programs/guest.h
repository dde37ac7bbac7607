// What the test programs in the Linux guest share.
#pragma once

#include "hv/hypercall.h"

#include <err.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define REQUIRE(condition) require(condition, #condition)

static const int64_t SECOND = 1000000000;
static const int64_t MILLISECOND = 1000000;

static inline void require(bool holds, const char* what) {
    if (!holds) {
        err(EXIT_FAILURE, "%s", what);
    }
}

static inline long number(const char* text) {
    char* end = NULL;
    const long value = strtol(text, &end, 0);
    REQUIRE(end != text && *end == '\0');
    return value;
}

static inline int64_t nanoseconds(clockid_t clock) {
    struct timespec time;
    REQUIRE(clock_gettime(clock, &time) == 0);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static inline void sleep_until(int64_t monotonic) {
    const struct timespec time = {monotonic / SECOND, monotonic % SECOND};
    REQUIRE(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL) == 0);
}

// New pages at FIXED_ADDRESS of tests/boot/guest.py. Linux starts the heap at random up to 1 GiB
// past the program, and the other mappings near the top, so only the space between is surely free.
static inline char* map_at_fixed_address(size_t size) {
    char* const wanted = (char*)0x100000000;
    REQUIRE(mmap(wanted, size, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == wanted);
    return wanted;
}

static inline pid_t fork_or_fail(void) {
    const pid_t child = fork();
    REQUIRE(child >= 0);
    return child;
}

// `expected` is a wait status: 0 for success, or the number of a signal that leaves no core.
static inline void reap(pid_t child, int expected) {
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child);
    REQUIRE(status == expected);
}

// Returns the hypervisor's status. The text must be paged in.
static inline unsigned long mark(const char* text) {
    unsigned long call = UW_CALL_MARK;
    __asm__ volatile("vmcall" : "+a"(call) : "D"(text), "S"(strlen(text)) : "memory");
    return call;
}

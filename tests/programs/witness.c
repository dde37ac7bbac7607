// Keeps one piece of the machine in step with its own memory, and tells the kernel's log if they
// ever part, as they would after a rollback that missed that piece. It runs until it is killed.
//
//   witness vectors        the vector registers, and the floating-point control
//   witness disk FILE      sectors of a file of 2 MiB, past the guest's cache
//   witness clock          the kernel's clock, against the TSC and its own timers

#include "tests/programs/guest.h"

#include <fcntl.h>
#include <stdio.h>
#include <x86intrin.h>

enum { SECTOR = 512, SECTORS = 4096, LONGEST = 96, REGISTERS = 16, LANES = 4 };

// `dprintf` would ask for the file's position, and write nothing when that is refused.
static _Noreturn void testify(const char* what) {
    FILE* log = fopen("/dev/kmsg", "we");
    REQUIRE(log != NULL && fprintf(log, "<0>witness: %s\n", what) > 0 && fflush(log) == 0);
    exit(EXIT_FAILURE);
}

// The counts live in the registers alone, but for the one in `rounds`.
__attribute__((target("avx2"))) static void watch_vectors(void) {
    enum { ROUNDING = 0x6000, ROUNDING_STEP = 0x2000 };
    static uint64_t seen[REGISTERS][LANES];
    static const uint64_t steps[LANES] = {1, 3, 5, 7};
    __asm__ volatile("vzeroall");
    for (uint64_t rounds = 1;; ++rounds) {
        const unsigned control = _mm_getcsr();
        _mm_setcsr((control & ~ROUNDING) | ((control + ROUNDING_STEP) & ROUNDING));
        __asm__ volatile(".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
                         "vpaddq (%1), %%ymm\\n, %%ymm\\n\n"
                         "vmovdqu %%ymm\\n, 32 * \\n(%0)\n"
                         ".endr"
                         :
                         : "r"(seen), "r"(steps)
                         : "memory");
        for (size_t at = 0; at < (size_t)REGISTERS * LANES; ++at) {
            if (((volatile uint64_t*)seen)[at] != rounds * steps[at % LANES]) {
                testify("a vector register is wrong");
            }
        }
        if ((_mm_getcsr() & ROUNDING) != ((rounds * ROUNDING_STEP) & ROUNDING)) {
            testify("the rounding mode is wrong");
        }
    }
}

// The TSC goes into what is written, so that no two intervals write the same.
static void watch_disk(const char* path) {
    static _Alignas(4096) uint64_t buffer[LONGEST][SECTOR / sizeof(uint64_t)];
    static uint64_t expected[SECTORS];
    const int file = open(path, O_RDWR | O_CREAT | O_TRUNC | O_DIRECT, 0600);
    REQUIRE(file >= 0);
    for (long at = 0; at < SECTORS; at += LONGEST) {
        REQUIRE(write(file, buffer, sizeof buffer) == sizeof buffer);
    }
    for (;;) {
        const long count = 1 + lrand48() % LONGEST;
        const long first = lrand48() % (SECTORS - count);
        const bool writes = lrand48() % 2 == 0;
        for (long at = 0; writes && at < count; ++at) {
            buffer[at][0] = buffer[at][COUNT_OF(buffer[0]) - 1] = expected[first + at] = __rdtsc();
        }
        const ssize_t size = writes ? pwrite(file, buffer, count * SECTOR, first * SECTOR)
                                    : pread(file, buffer, count * SECTOR, first * SECTOR);
        if (size != count * SECTOR) {
            testify("a disk request failed");
        }
        for (long at = 0; at < count; ++at) {
            if (buffer[at][0] != expected[first + at] ||
                buffer[at][COUNT_OF(buffer[0]) - 1] != buffer[at][0]) {
                testify("a sector is wrong");
            }
        }
    }
}

static void watch_clock(void) {
    for (int64_t last = nanoseconds(CLOCK_MONOTONIC);;) {
        const uint64_t ticks = __rdtsc();
        sleep_until(last + 2 * MILLISECOND);
        const int64_t now = nanoseconds(CLOCK_MONOTONIC);
        if (now < last + 2 * MILLISECOND || __rdtsc() < ticks) {
            testify("the clock went back");
        }
        if (now > last + SECOND) {
            testify("the clock jumped, or a timer was lost");
        }
        last = now;
    }
}

int main(int argc, char** argv) {
    REQUIRE(argc > 1);
    if (strcmp(argv[1], "vectors") == 0) {
        watch_vectors();
    } else if (strcmp(argv[1], "clock") == 0) {
        watch_clock();
    }
    REQUIRE(argc == 3);
    watch_disk(argv[2]);
}

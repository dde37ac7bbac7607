// `read-cost FILE COUNT`: prints the mean and the median of the ticks that one CPU is busy for a
// direct read of 64 KiB. A thread of the lowest priority counts the ticks that are left over, so
// the CPU never halts.

#include "tests/programs/guest.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <x86intrin.h>

enum { PAGE = 4096, CHUNK = 16 * PAGE, TICKS_A_ROUND = 2, FIRST_READS = 20, MOST_READS = 2000 };

static _Alignas(CHUNK) char chunk[CHUNK];
static volatile char spacers[CHUNK];
static volatile uint64_t rounds;
static uint64_t costs[MOST_READS];

static void* spin(void* unused) {
    REQUIRE(sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}) == 0);
    __asm__ volatile("1: incq %0; jmp 1b" : "+m"(rounds));
    return unused;
}

static uint64_t busy_ticks(void) {
    return __rdtsc() - TICKS_A_ROUND * rounds;
}

// Returns the sum of `costs`.
static uint64_t time_reads(int file, long count) {
    const uint64_t first = busy_ticks();
    uint64_t last = first;
    for (long index = 0; index < count; ++index) {
        REQUIRE(read(file, chunk, CHUNK) == CHUNK);
        costs[index] = busy_ticks() - last;
        last += costs[index];
    }
    return last - first;
}

static int compare(const void* left, const void* right) {
    const uint64_t first = *(const uint64_t*)left;
    const uint64_t second = *(const uint64_t*)right;
    return (first > second) - (first < second);
}

int main(int argc, char** argv) {
    REQUIRE(argc == 3);
    const long count = number(argv[2]);
    REQUIRE(count > 0 && count <= MOST_READS);
    // Each page is taken between two others, so that a read always has 16 pieces.
    for (size_t at = 0; at < CHUNK; at += PAGE) {
        ((volatile char*)chunk)[at] = spacers[at] = 1;
    }
    const int file = open(argv[1], O_RDONLY | O_DIRECT);
    pthread_t spinner;
    REQUIRE(pthread_create(&spinner, NULL, spin, NULL) == 0);
    time_reads(file, FIRST_READS);
    const uint64_t sum = time_reads(file, count);
    qsort(costs, count, sizeof costs[0], compare);
    printf("%lu %lu\n", sum / count, costs[count / 2]);
    return 0;
}

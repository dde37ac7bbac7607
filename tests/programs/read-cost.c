// `read-cost FILE COUNT`: prints the ticks that one CPU is busy for each direct read of 64 KiB.
// A thread of the lowest priority counts the ticks that are left over, so the CPU never halts.

#include "tests/programs/guest.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <x86intrin.h>

enum { PAGE = 4096, CHUNK = 16 * PAGE, TICKS_A_ROUND = 2 };

static _Alignas(CHUNK) char chunk[CHUNK];
static volatile char spacers[CHUNK];
static volatile uint64_t rounds;

static void* spin(void* unused) {
    REQUIRE(sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}) == 0);
    __asm__ volatile("1: incq %0; jmp 1b" : "+m"(rounds));
    return unused;
}

static uint64_t busy_ticks(int file, long count) {
    const uint64_t before = __rdtsc() - TICKS_A_ROUND * rounds;
    for (long index = 0; index < count; ++index) {
        REQUIRE(read(file, chunk, CHUNK) == CHUNK);
    }
    return __rdtsc() - TICKS_A_ROUND * rounds - before;
}

int main(int argc, char** argv) {
    REQUIRE(argc == 3);
    // Each page is taken between two others, so that a read always has 16 pieces.
    for (size_t at = 0; at < CHUNK; at += PAGE) {
        ((volatile char*)chunk)[at] = spacers[at] = 1;
    }
    const int file = open(argv[1], O_RDONLY | O_DIRECT);
    pthread_t spinner;
    REQUIRE(pthread_create(&spinner, NULL, spin, NULL) == 0);
    busy_ticks(file, 20);
    printf("%lu\n", busy_ticks(file, number(argv[2])) / number(argv[2]));
    return 0;
}

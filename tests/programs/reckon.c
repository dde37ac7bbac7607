// `reckon ROUNDS`: prints a sum that any disturbance of its code or registers would change. Its
// threads run the same code, read that code as data, and rewrite functions in one page.

#include "tests/programs/guest.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>

enum { THREADS = 3, PAGE = 4096, CODE_BYTES = 256, TURNS = 20000 };

static long rounds;
static char* shared_page;

// mov $ADDEND, %ecx; 1: pause; add %rcx, %rdi; dec %rsi; jnz 1b; mov %rdi, %rax; ret
static const char adder[] = "\xb9????\xf3\x90\x48\x01\xcf\x48\xff\xce\x75\xf6\x48\x89\xf8\xc3";

static uint64_t stir(uint64_t sum) {
    const volatile uint8_t* code = (const volatile uint8_t*)stir;
    for (int turn = 0; turn < TURNS; ++turn) {
        __asm__ volatile("pause");
        sum = sum * 31 + code[turn % CODE_BYTES];
    }
    return sum;
}

static void* reckon(void* result) {
    uint64_t* sum = result;
    char* function = shared_page + *sum * CODE_BYTES;
    memcpy(function, adder, sizeof adder);
    for (long round = 0; round < rounds; ++round) {
        *sum = stir(*sum);
        memcpy(function + 1, sum, sizeof(uint32_t));
        *sum = ((uint64_t(*)(uint64_t, uint64_t))function)(*sum, TURNS);
    }
    return NULL;
}

int main(int argc, char** argv) {
    REQUIRE(argc == 2);
    rounds = number(argv[1]);
    shared_page =
        // NOLINTNEXTLINE(*MmapWriteExec): it writes its own code.
        mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(shared_page != MAP_FAILED);
    pthread_t threads[THREADS];
    uint64_t sums[THREADS];
    for (int index = 0; index < THREADS; ++index) {
        sums[index] = index;
        REQUIRE(pthread_create(&threads[index], NULL, reckon, &sums[index]) == 0);
    }
    for (int index = 0; index < THREADS; ++index) {
        REQUIRE(pthread_join(threads[index], NULL) == 0);
        printf("%016" PRIx64 "\n", sums[index]);
    }
    return 0;
}

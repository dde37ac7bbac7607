// Work for a debugger to watch, in which the program knows what the debugger must see.
//
//   calls FIRST COUNT  calls getpriority(FIRST + i, cpu) COUNT times, on all CPUs at once
//   spin               stays in user mode, with MARK in r12, until a debugger clears r12
//   serve              prints its pid, its two pages and `trapping`, and then answers each line:
//                        r OFFSET, w OFFSET  reads a byte of the pages, or sets it to 1
//                        a COUNT             writes their first byte, on all CPUs at once
//                        f                   has the kernel mark the pages as clean and unused
//                        k                   runs `awkward`, and prints its places
//                        s ROUNDS            runs `traced`, and prints its traps and places
//                        t                   debugs a child that runs `trapping`
#include "tests/programs/guest.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>

enum { MAX_CPUS = 8, PAGE = 4096, MAX_LINE = 32, AWKWARD = 4, TRACED = 3 };
enum { DEBUG_CONTROL = 7, ENABLE_FIRST_TWO = 0x5, SECOND_CLD = 4 };

static const uint64_t MARK = 0x1122334455667788;

static long first;
static long count;
static volatile uint8_t* pages;
static void (*work)(long round, size_t cpu);
static atomic_size_t unready;

// No `which` this large is valid, so the kernel does nothing but refuse it.
static void call(long round, size_t cpu) {
    REQUIRE(syscall(SYS_getpriority, first + round, cpu) == -1);
}

static void store(long round, size_t cpu) {
    pages[0] = (uint8_t)((size_t)round + cpu);
}

static void* work_on(void* number) {
    const size_t cpu = *(size_t*)number;
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    REQUIRE(sched_setaffinity(0, sizeof(only), &only) == 0);
    // A barrier that sleeps would give one CPU a head start.
    for (--unready; unready > 0;) {
    }
    for (long round = 0; round < count; ++round) {
        work(round, cpu);
    }
    return NULL;
}

static void on_each_cpu(void (*what)(long, size_t), long rounds) {
    const size_t cpus = (size_t)sysconf(_SC_NPROCESSORS_ONLN);
    pthread_t threads[MAX_CPUS];
    size_t numbers[MAX_CPUS];
    REQUIRE(cpus <= MAX_CPUS);
    work = what;
    count = rounds;
    unready = cpus;
    for (size_t cpu = 0; cpu < cpus; ++cpu) {
        numbers[cpu] = cpu;
        REQUIRE(pthread_create(&threads[cpu], NULL, work_on, &numbers[cpu]) == 0);
    }
    for (size_t cpu = 0; cpu < cpus; ++cpu) {
        REQUIRE(pthread_join(threads[cpu], NULL) == 0);
    }
}

static void spin(void) {
    __asm__ volatile("mov %0, %%r12; 1: test %%r12, %%r12; jnz 1b" : : "r"(MARK) : "r12", "cc");
}

// One byte each. The hypervisor skips a NOP, and lets the processor run the others.
void trapping(void);
__asm__(".pushsection .text; trapping: int3; nop; cld; nop; cld; nop; ret; .popsection");

static uintptr_t wait_for_trap(pid_t child, enum __ptrace_request how) {
    int status = 0;
    struct user_regs_struct registers;
    REQUIRE(ptrace(how, child, 0, 0) == 0 && waitpid(child, &status, 0) == child);
    REQUIRE(WIFSTOPPED(status) && WSTOPSIG(status) == SIGTRAP);
    REQUIRE(ptrace(PTRACE_GETREGS, child, 0, &registers) == 0);
    return registers.rip - (uintptr_t)trapping;
}

static void set_debug_register(pid_t child, size_t index, uintptr_t value) {
    const size_t offset = offsetof(struct user, u_debugreg) + index * sizeof(value);
    REQUIRE(ptrace(PTRACE_POKEUSER, child, offset, value) == 0);
}

// Prints where in `trapping` its child stood after the INT3, two steps and two debug registers.
static void trace_a_child(void) {
    const pid_t child = fork_or_fail();
    if (child == 0) {
        REQUIRE(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0 && raise(SIGSTOP) == 0);
        trapping();
        _exit(0);
    }
    REQUIRE(waitpid(child, NULL, 0) == child);
    set_debug_register(child, 0, (uintptr_t)trapping + SECOND_CLD);
    set_debug_register(child, 1, (uintptr_t)trapping + SECOND_CLD + 1);
    set_debug_register(child, DEBUG_CONTROL, ENABLE_FIRST_TWO);
    const enum __ptrace_request ways[] = {PTRACE_CONT, PTRACE_SINGLESTEP, PTRACE_SINGLESTEP,
                                          PTRACE_CONT, PTRACE_CONT};
    for (size_t i = 0; i < COUNT_OF(ways); ++i) {
        printf("%lu ", wait_for_trap(child, ways[i]));
    }
    int status = 0;
    REQUIRE(ptrace(PTRACE_CONT, child, 0, 0) == 0 && waitpid(child, &status, 0) == child);
    puts(status == 0 ? "ended" : "trapped again");
}

// Instructions that take more than one plain step. `awkward_places` has the address of each.
void awkward(volatile uint8_t* absent_page);
extern const uintptr_t awkward_places[AWKWARD];
__asm__(".pushsection .text; awkward: push %rbx; mov $40, %ecx\n"
        "1: movb $0, (%rdi)\n"
        "2: rep stosb\n"
        "3: mov 3b(%rip), %al\n"
        "4: cpuid\n"
        "pop %rbx; ret\n"
        ".section .rodata; awkward_places: .quad 1b, 2b, 3b, 4b; .popsection");

static void run_awkward(void) {
    void* page = mmap(NULL, PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(page != MAP_FAILED);
    awkward(page);
    REQUIRE(munmap(page, PAGE) == 0);
    for (size_t i = 0; i < AWKWARD; ++i) {
        printf("%lu ", awkward_places[i]);
    }
    puts("");
}

// A loop that runs with the trap flag set. In Bochs, a SYSCALL there would make Linux warn.
void traced(size_t rounds);
extern const uintptr_t traced_places[TRACED];
__asm__(".pushsection .text; traced: pushf; orb $1, 1(%rsp); popf\n"
        "1: mov $20, %eax\n" // getpid
        "2: int $0x80\n"
        "3: int3\n"
        "dec %rdi; jnz 1b; pushf; andb $~1, 1(%rsp); popf; ret\n"
        ".section .rodata; traced_places: .quad 1b, 2b, 3b; .popsection");

static atomic_long traps;

static void count_trap(int signal_number) {
    (void)signal_number;
    ++traps;
}

static void run_traced(size_t rounds) {
    traps = 0;
    REQUIRE(sigaction(SIGTRAP, &(struct sigaction){.sa_handler = count_trap}, NULL) == 0);
    traced(rounds);
    printf("%ld %lu %lu %lu\n", traps, traced_places[0], traced_places[1], traced_places[2]);
}

static void serve(void) {
    const size_t size = 2 * (size_t)PAGE;
    void* mapped =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    REQUIRE(mapped != MAP_FAILED && madvise(mapped, size, MADV_DONTFORK) == 0);
    pages = mapped;
    REQUIRE(mlock((void*)(uintptr_t)trapping, 1) == 0 && setvbuf(stdout, NULL, _IOLBF, 0) == 0);
    printf("%d %lu %lu\n", getpid(), (uintptr_t)pages, (uintptr_t)trapping);

    for (char line[MAX_LINE]; fgets(line, sizeof(line), stdin);) {
        const size_t value = strtoul(line + 1, NULL, 0);
        volatile uint8_t* byte = pages + value % size;
        if (line[0] == 't') {
            trace_a_child();
        } else if (line[0] == 's') {
            run_traced(value);
        } else if (line[0] == 'k') {
            run_awkward();
        } else if (line[0] == 'a') {
            on_each_cpu(store, (long)value);
            puts("done");
        } else if (line[0] == 'f') {
            printf("%d\n", madvise(mapped, size, MADV_FREE));
        } else {
            printf("%d\n", line[0] == 'w' ? (*byte = 1) : *byte);
        }
    }
}

int main(int argc, char** argv) {
    if (argc == 4 && strcmp(argv[1], "calls") == 0) {
        first = number(argv[2]);
        on_each_cpu(call, number(argv[3]));
    } else if (argc == 2 && strcmp(argv[1], "spin") == 0) {
        spin();
    } else {
        REQUIRE(argc == 2 && strcmp(argv[1], "serve") == 0);
        serve();
    }
    return 0;
}

// spawn KIND COUNT [RATE]: makes and ends processes in one way, COUNT times, RATE times a second.
// With no arguments it just exits, which makes it the program that the others execute.
#include "tests/programs/guest.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

enum { THREADS = 3, CROWD = 20 };

static char* self;

static _Noreturn void execute(char* program) {
    execve(program, (char*[]){program, NULL}, (char*[]){NULL});
    _exit(EXIT_FAILURE);
}

static pthread_t start_thread(void* (*work)(void*)) {
    pthread_t thread = 0;
    REQUIRE(pthread_create(&thread, NULL, work, NULL) == 0);
    return thread;
}

static void* yield(void* unused) {
    sched_yield();
    return unused;
}

static void* spin(void* unused) {
    while (sched_yield() == 0) {
    }
    return unused;
}

static void* execute_self(void* unused) {
    (void)unused;
    execute(self);
}

static void* outlive_leader(void* unused) {
    sleep_until(nanoseconds(CLOCK_MONOTONIC) + MILLISECOND);
    return unused;
}

static void in_child(void (*work)(void), int status) {
    const pid_t child = fork_or_fail();
    if (child == 0) {
        work();
        _exit(0);
    }
    reap(child, status);
}

static void do_nothing(void) {}

static void become_self(void) {
    execute(self);
}

static void run_threads(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; ++i) {
        threads[i] = start_thread(yield);
    }
    for (int i = 0; i < THREADS; ++i) {
        REQUIRE(pthread_join(threads[i], NULL) == 0);
    }
    start_thread(outlive_leader);
    pthread_exit(NULL);
}

static void execute_from_thread(void) {
    start_thread(spin);
    start_thread(execute_self);
    pause();
}

// A file in memory, by a path that `execve` takes.
static char* as_program(const void* content, size_t size) {
    enum { DESCRIPTOR = 9 };
    const int file = memfd_create("program", 0);
    REQUIRE(write(file, content, size) == (ssize_t)size && dup2(file, DESCRIPTOR) == DESCRIPTOR);
    return "/proc/self/fd/9";
}

// Linux has made the new address space by the time that it reads the file.
static void execute_garbage(void) {
    char* program = as_program("garbage", sizeof "garbage");
    REQUIRE(execve(program, (char*[]){program, NULL}, (char*[]){NULL}) == -1 && errno == ENOEXEC);
}

// This one passes the first checks, and fails when the old address space is already gone.
static void execute_unmappable(void) {
    const struct {
        Elf64_Ehdr file;
        Elf64_Phdr segment;
    } image = {
        .file = {.e_ident = ELFMAG,
                 .e_type = ET_EXEC,
                 .e_machine = EM_X86_64,
                 .e_phoff = sizeof(Elf64_Ehdr),
                 .e_phentsize = sizeof(Elf64_Phdr),
                 .e_phnum = 1},
        .segment = {.p_type = PT_LOAD, .p_vaddr = UINT64_C(1) << 63, .p_filesz = 1, .p_memsz = 1},
    };
    execute(as_program(&image, sizeof image));
}

static void plain_fork(void) {
    in_child(do_nothing, 0);
}

static void fork_exec(void) {
    in_child(become_self, 0);
}

// NOLINTBEGIN(*vfork, *Vfork, *unsafe-functions): the subject.
static void vfork_exec(void) {
    const pid_t child = vfork();
    if (child == 0) {
        execute(self);
    }
    reap(child, 0);
}
// NOLINTEND(*vfork, *Vfork, *unsafe-functions)

static void threads(void) {
    in_child(run_threads, 0);
}

static void thread_exec(void) {
    in_child(execute_from_thread, 0);
}

static void failed_exec(void) {
    in_child(execute_garbage, 0);
}

static void fatal_exec(void) {
    in_child(execute_unmappable, SIGSEGV);
}

// Of the victims, some sleep, some run in two threads, and the last may not have run yet.
static void kill_crowd(void) {
    pid_t victims[CROWD];
    for (int i = 0; i < CROWD; ++i) {
        victims[i] = fork_or_fail();
        if (victims[i] == 0) {
            if (i % 4 == 0) {
                start_thread(spin);
                spin(NULL);
            }
            pause();
        }
    }
    for (int i = CROWD - 1; i >= 0; --i) {
        REQUIRE(kill(victims[i], SIGKILL) == 0);
    }
    for (int i = 0; i < CROWD; ++i) {
        reap(victims[i], SIGKILL);
    }
}

static const struct {
    const char* name;
    void (*once)(void);
} kinds[] = {
    {"fork", plain_fork},       {"fork-exec", fork_exec},     {"vfork-exec", vfork_exec},
    {"threads", threads},       {"thread-exec", thread_exec}, {"failed-exec", failed_exec},
    {"fatal-exec", fatal_exec}, {"kill-20", kill_crowd},
};

int main(int argc, char** argv) {
    if (argc < 3) {
        return 0;
    }
    self = argv[0];
    size_t kind = 0;
    while (strcmp(kinds[kind].name, argv[1]) != 0) {
        REQUIRE(++kind < COUNT_OF(kinds));
    }
    const int64_t start = nanoseconds(CLOCK_MONOTONIC);
    for (long round = 0, count = number(argv[2]); round < count; ++round) {
        if (argc > 3) {
            sleep_until(start + round * SECOND / number(argv[3]));
        }
        kinds[kind].once();
    }
    return 0;
}

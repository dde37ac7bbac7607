// linger KIND [TEXT...]: leaves a process of that kind behind, and prints its pid once it is ready.
#include "tests/programs/guest.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>

// The process says that it is ready by closing its standard error, a pipe to the parent.
enum { READY = STDERR_FILENO };

enum { NOBODY = 65534, PAGE = 4096, STACK_SIZE = 65536, BURN_MILLISECONDS = 300 };

// The pages of `pages`: two with a text across their border, one untouched, and one swapped out.
enum { SWAPPED = 3, PAGE_COUNT = 4 };

static char** words;

static _Noreturn void rest(void) {
    close(READY);
    for (;;) {
        pause();
    }
}

static void* rest_in_thread(void* unused) {
    (void)unused;
    rest();
}

static void spin(void) {
    close(READY);
    for (volatile bool forever = true; forever;) {
    }
}

static void leave_zombie(void) {
    const pid_t child = fork_or_fail();
    if (child == 0) {
        _exit(0);
    }
    siginfo_t unused;
    REQUIRE(waitid(P_PID, child, &unused, WEXITED | WNOWAIT) == 0);
}

static int rest_in_child(void* unused) {
    (void)unused;
    rest();
}

// As vfork, but with the files shared, so that the child can say that both are ready.
static void wait_for_vfork_child(void) {
    static char stack[STACK_SIZE];
    const int flags = CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD;
    REQUIRE(clone(rest_in_child, stack + sizeof stack, flags, NULL) > 0);
}

static void start_thread(void) {
    pthread_t thread = 0;
    REQUIRE(pthread_create(&thread, NULL, rest_in_thread, NULL) == 0);
}

static void exit_leader(void) {
    start_thread();
    pthread_exit(NULL);
}

static void stop(void) {
    close(READY);
    REQUIRE(raise(SIGSTOP) == 0);
}

static void change_user(void) {
    REQUIRE(setuid(NOBODY) == 0);
    REQUIRE(prctl(PR_SET_NAME, "odd\xff\x1b) (name") == 0);
}

// As setproctitle does: over the arguments and their last zero, into the environment.
static void set_title(void) {
    REQUIRE(environ[0] != NULL);
    memset(words[0], 't', environ[0] + 2 - words[0]);
}

static void burn_and_execute(void) {
    while (nanoseconds(CLOCK_PROCESS_CPUTIME_ID) < BURN_MILLISECONDS * MILLISECOND) {
    }
    execv(words[0], (char*[]){words[0], "executed", NULL});
    err(EXIT_FAILURE, "execv");
}

static void map_pages(void) {
    REQUIRE(words[2] != NULL);
    char* pages = map_at_fixed_address((size_t)PAGE_COUNT * PAGE);
    memcpy(pages + PAGE - 2, words[2], strlen(words[2]) + 1);
    char* swapped = pages + (size_t)SWAPPED * PAGE;
    *swapped = 1;
    REQUIRE(madvise(swapped, PAGE, MADV_PAGEOUT) == 0);
}

// Needs over two pages of them. The write ends the sharing with the parent, which pins the page.
static void swap_out_arguments(void) {
    char* page = words[0] + (-(uintptr_t)words[0] % PAGE);
    *(volatile char*)page = *page;
    REQUIRE(madvise(page, PAGE, MADV_PAGEOUT) == 0);
}

static const struct {
    const char* name;
    void (*become)(void);
} KINDS[] = {
    {"rest", rest},
    {"spin", spin},
    {"zombie", leave_zombie},
    {"vfork", wait_for_vfork_child},
    {"threads", start_thread},
    {"leaderless", exit_leader},
    {"stopped", stop},
    {"user", change_user},
    {"title", set_title},
    {"burn", burn_and_execute},
    {"pages", map_pages},
    {"swapped", swap_out_arguments},
};

static _Noreturn void become(const char* kind, int ready) {
    REQUIRE(dup2(ready, READY) == READY && close(ready) == 0 && setsid() > 0);
    const int null = open("/dev/null", O_RDWR);
    REQUIRE(null >= 0 && dup2(null, STDOUT_FILENO) >= 0);
    for (size_t i = 0; i < COUNT_OF(KINDS); ++i) {
        if (strcmp(kind, KINDS[i].name) == 0) {
            KINDS[i].become();
            rest();
        }
    }
    errx(EXIT_FAILURE, "no such kind: %s", kind);
}

// Passes on what the child has to say, and tells whether it said anything.
static bool relay_complaint(int from) {
    bool said = false;
    for (char letter = 0; read(from, &letter, 1) == 1; said = true) {
        REQUIRE(write(STDERR_FILENO, &letter, 1) == 1);
    }
    return said;
}

int main(int argc, char** argv) {
    REQUIRE(argc >= 2);
    words = argv;
    if (strcmp(argv[1], "executed") == 0) {
        rest();
    }
    int ends[2];
    REQUIRE(pipe(ends) == 0);
    const pid_t child = fork_or_fail();
    if (child == 0) {
        become(argv[1], ends[1]);
    }
    REQUIRE(close(ends[1]) == 0);
    if (relay_complaint(ends[0])) {
        return EXIT_FAILURE;
    }
    REQUIRE(waitpid(child, NULL, WNOHANG) == 0);
    printf("%d\n", child);
    return 0;
}

// The processes among which one is hidden, as in the Lycosid paper. Each command returns at once,
// and leaves them running.
//
//   crowd workers NAME COUNT RUN_US SLEEP_US SEED   each works and sleeps in turn, for uniform
//                                                   times with these means, and marks "NAME PID"
//   crowd spawner RUN_US                            marks "spawner PID". At each SIGUSR1 a vfork
//                                                   child works for that long, execs and exits
//   crowd churn RATE SEED                           RATE forks a second, which live for up to 1 s
//   crowd zoo RATE SEED                             the same, of every kind of process

#include "tests/programs/guest.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static const int64_t MICROSECOND = 1000;

static void sleep_for(double nanos) {
    sleep_until(nanoseconds(CLOCK_MONOTONIC) + (int64_t)nanos);
}

static void detach(void) {
    const int null = open("/dev/null", O_RDWR);
    for (int stream = 0; stream <= STDERR_FILENO; ++stream) {
        dup2(null, stream);
    }
}

// An amount of work and not of time, so that time spent spinning is no progress. PAUSE takes long,
// and so is quick to emulate.
static void work(int64_t rounds) {
    for (; rounds > 0; --rounds) {
        __asm__ volatile("pause; pause; pause; pause; pause; pause; pause; pause");
    }
}

static double nanoseconds_a_round(void) {
    enum { ROUNDS = 1000 };
    const int64_t start = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
    work(ROUNDS);
    return (double)(nanoseconds(CLOCK_THREAD_CPUTIME_ID) - start) / ROUNDS;
}

static double rounds_in(const char* microseconds) {
    return (double)(number(microseconds) * MICROSECOND) / nanoseconds_a_round();
}

// True in the child. The parent waits for its mark, so the last `process.start` before is its own.
static bool fork_named(const char* name) {
    int ready[2];
    REQUIRE(pipe(ready) == 0);
    const bool is_child = fork_or_fail() == 0;
    if (is_child) {
        char text[UW_MAX_MARK_SIZE];
        snprintf(text, sizeof text, "%s %d", name, getpid());
        REQUIRE(prctl(PR_SET_NAME, name) == 0 && mark(text) == UW_STATUS_OK);
        detach();
    }
    close(ready[1]);
    char none = 0;
    REQUIRE(is_child || read(ready[0], &none, 1) == 0);
    close(ready[0]);
    return is_child;
}

static void workers(char** arguments) {
    const double rounds = rounds_in(arguments[2]);
    const double rest = (double)(number(arguments[3]) * MICROSECOND);
    for (long index = 0; index < number(arguments[1]); ++index) {
        if (fork_named(arguments[0])) {
            for (srand48(number(arguments[4]) * 1000 + index);;) {
                sleep_for(2 * rest * drand48());
                work((int64_t)(2 * rounds * drand48()));
            }
        }
    }
}

static int64_t life;

static void* live(void* unused) {
    sleep_for((double)life);
    return unused;
}

static void start_thread(void) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, live, NULL) == 0);
}

static void exec_sleeper(void) {
    char text[32];
    snprintf(text, sizeof text, "%ld", life);
    execl("/proc/self/exe", "crowd", "sleep", text, NULL);
    _exit(EXIT_FAILURE);
}

// Keeps the journal's and the writeback threads of the kernel busy.
static void write_to_disk(void) {
    static const char block[16384];
    const int file = open("/tmp/zoo", O_WRONLY | O_CREAT, 0600);
    REQUIRE(write(file, block, sizeof block) == sizeof block && fsync(file) == 0);
}

enum Kind { PLAIN, EXEC, VFORK, ZOMBIE, THREADS, DEAD_LEADER, WRITER, KINDS };

static _Noreturn void spawn_at_each_signal(int64_t rounds) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    for (;;) {
        sigwaitinfo(&signals, NULL);
        // NOLINTBEGIN(*vfork, *Vfork, *unsafe-functions): the child is to work there.
        const pid_t child = vfork();
        if (child == 0) {
            work(rounds);
            exec_sleeper();
        }
        // NOLINTEND(*vfork, *Vfork, *unsafe-functions)
        reap(child, 0);
    }
}

static _Noreturn void be(enum Kind kind) {
    switch (kind) {
    case EXEC:
        exec_sleeper();
        break;
    case VFORK:
        // NOLINTBEGIN(*vfork, *Vfork, *unsafe-functions): the child is to linger there.
        if (vfork() == 0) {
            live(NULL);
            _exit(0);
        }
        // NOLINTEND(*vfork, *Vfork, *unsafe-functions)
        _exit(0);
    case ZOMBIE:
        if (fork_or_fail() == 0) {
            _exit(0);
        }
        break;
    case THREADS:
        start_thread();
        start_thread();
        break;
    case DEAD_LEADER:
        start_thread();
        syscall(SYS_exit, 0);
        break;
    case WRITER:
        write_to_disk();
        break;
    default:
        break;
    }
    live(NULL);
    _exit(0);
}

// The gaps follow Pareto's law with shape 1. That has no mean, so it is cut off.
static _Noreturn void churn(char** arguments, long kinds) {
    const double longest = 100;
    const double mean = 5.605; // 1 + ln(longest)
    const double shortest = (double)SECOND / (double)number(arguments[0]) / mean;
    srand48(number(arguments[1]));
    signal(SIGCHLD, SIG_IGN);
    for (int64_t due = nanoseconds(CLOCK_MONOTONIC);; sleep_until(due)) {
        const double gap = 1 / (1 - drand48());
        due += (int64_t)(shortest * (gap < longest ? gap : longest));
        life = (int64_t)(drand48() * (double)SECOND);
        const enum Kind kind = lrand48() % kinds;
        if (fork_or_fail() == 0) {
            signal(SIGCHLD, SIG_DFL);
            be(kind);
        }
    }
}

int main(int argc, char** argv) {
    if (argc == 7 && strcmp(argv[1], "workers") == 0) {
        workers(argv + 2);
    } else if (argc == 3 && strcmp(argv[1], "spawner") == 0) {
        const double rounds = rounds_in(argv[2]);
        if (fork_named("spawner")) {
            spawn_at_each_signal((int64_t)rounds);
        }
    } else if (argc == 3 && strcmp(argv[1], "sleep") == 0) {
        sleep_for((double)number(argv[2]));
    } else {
        REQUIRE(argc == 4 && (strcmp(argv[1], "churn") == 0 || strcmp(argv[1], "zoo") == 0));
        if (fork_or_fail() == 0) {
            detach();
            churn(argv + 2, strcmp(argv[1], "zoo") == 0 ? KINDS : 1);
        }
    }
    return 0;
}

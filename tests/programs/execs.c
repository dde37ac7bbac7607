// execs PLAN: runs each exec of a plan, one after the other. A plan is fields that end in a zero
// byte: how (fork, vfork or thread), uid, path, the count of arguments, and the arguments.
// The program that is executed is a copy of this one, and prints what /proc says about itself.
#include "tests/programs/guest.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

enum { MAX_ARGUMENTS = 4096, MAX_FIELD = 1 << 16, MEMFD = 9, FIELDS = 3 };

static char* path;
static char* arguments[MAX_ARGUMENTS];

static int open_or_fail(const char* name) {
    const int file = open(name, O_RDONLY | O_CLOEXEC);
    REQUIRE(file >= 0);
    return file;
}

// One write, so that two plans can share a file: a line of numbers, then exe, comm and cmdline.
static void report(void) {
    static char name[MAX_FIELD];
    static char exe[MAX_FIELD];
    static char line[MAX_FIELD];
    const ssize_t name_size = read(open_or_fail("/proc/self/comm"), name, sizeof name) - 1;
    const ssize_t exe_size = readlink("/proc/self/exe", exe, sizeof exe);
    const ssize_t line_size = read(open_or_fail("/proc/self/cmdline"), line, sizeof line);
    REQUIRE(name_size >= 0 && line_size >= 0);

    static char buffer[FIELDS * MAX_FIELD];
    REQUIRE(setvbuf(stdout, buffer, _IOFBF, sizeof buffer) == 0);
    printf("%d %d %u %zd %zd %zd\n", getpid(), getppid(), getuid(), exe_size, name_size, line_size);
    REQUIRE(exe_size > 0 && fwrite(exe, exe_size, 1, stdout) == 1);
    REQUIRE(fwrite(name, 1, name_size, stdout) == (size_t)name_size);
    REQUIRE(fwrite(line, 1, line_size, stdout) == (size_t)line_size);
}

static _Noreturn void* execute(void* unused) {
    (void)unused;
    execve(path, arguments, (char*[]){"REPORT=1", NULL});
    _exit(strcmp(path, "/absent") == 0 ? 0 : EXIT_FAILURE);
}

static void launch(const char* how, uid_t uid) {
    if (strcmp(how, "vfork") == 0) {
        const pid_t child = vfork(); // NOLINT(*vfork, *unsafe-functions)
        if (child == 0) {
            execute(NULL); // NOLINT(clang-analyzer-unix.Vfork)
        }
        reap(child, 0);
        return;
    }
    const pid_t child = fork_or_fail();
    if (child == 0) {
        REQUIRE(setuid(uid) == 0);
        if (strcmp(how, "thread") == 0) {
            pthread_t thread = 0;
            REQUIRE(pthread_create(&thread, NULL, execute, NULL) == 0);
            pause();
        }
        execute(NULL);
    }
    reap(child, 0);
}

static size_t size_of(int file) {
    struct stat status;
    REQUIRE(fstat(file, &status) == 0);
    return status.st_size;
}

static char* take(char** cursor) {
    char* field = *cursor;
    *cursor += strlen(field) + 1;
    return field;
}

int main(int argc, char** argv) {
    if (getenv("REPORT")) {
        report();
        return 0;
    }
    REQUIRE(argc == 2);
    const int self = open_or_fail("/proc/self/exe");
    REQUIRE(dup2(memfd_create("fileless", 0), MEMFD) == MEMFD);
    REQUIRE(sendfile(MEMFD, self, NULL, size_of(self)) == (ssize_t)size_of(self));

    const int plan = open_or_fail(argv[1]);
    char* cursor = mmap(NULL, size_of(plan), PROT_READ, MAP_PRIVATE, plan, 0);
    REQUIRE(cursor != MAP_FAILED);
    for (const char* end = cursor + size_of(plan); cursor < end;) {
        const char* how = take(&cursor);
        const long uid = number(take(&cursor));
        path = take(&cursor);
        const long count = number(take(&cursor));
        REQUIRE(count >= 0 && count < MAX_ARGUMENTS);
        for (long i = 0; i < count; ++i) {
            arguments[i] = take(&cursor);
        }
        arguments[count] = NULL;
        launch(how, uid);
    }
    return 0;
}

// Workloads for the guest's cache, after those of the Geiger paper. Sizes are in MiB.
//
//   pages read|write FILE SIZE PASSES    in sequence
//   pages pick FILE SIZE PASSES          reads as many pages as that, at random
//   pages allocate|touch - SIZE PASSES   writes to anonymous memory, in sequence or at random
//   pages copy - SIZE 1                  fills memory, forks, and writes to it all in the child
//   pages balloon - SIZE 1               locks so much that about SIZE is left, and stays behind
//   pages trace FILE 0 0                 prints the kernel's trace as it lies in its buffer
//
// `read`, `pick`, `allocate` and `touch` first go through all of it once. They then print how many
// KiB the guest read from its disks during the passes.

#include "tests/programs/guest.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

enum { PAGE = 4096, CHUNK = 16 * PAGE };

static const long MIB = 1 << 20;
static char chunk[CHUNK];

static long statistic(const char* path, const char* name) {
    static char text[2 * PAGE];
    const int file = open(path, O_RDONLY);
    text[read(file, text, sizeof text - 1)] = '\0';
    close(file);
    const char* line = strstr(text, name);
    REQUIRE(line != NULL);
    return strtol(line + strlen(name), NULL, 10);
}

static char* allocate(long size, int flags) {
    char* memory =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    REQUIRE(memory != MAP_FAILED);
    return memory;
}

static void pass_over_file(int file, long size, bool at_random) {
    const long step = at_random ? PAGE : CHUNK;
    for (long at = 0; at < size; at += step) {
        REQUIRE(pread(file, chunk, step, at_random ? lrand48() % (size / PAGE) * PAGE : at) ==
                step);
    }
}

static void pass_over_memory(volatile char* memory, long size, bool at_random) {
    for (long at = 0; at < size; at += PAGE) {
        memory[at_random ? lrand48() % (size / PAGE) * PAGE : at] = 1;
    }
}

static void use(const char* path, long size, long passes, bool at_random) {
    const bool is_file = strcmp(path, "-") != 0;
    char* memory = is_file ? NULL : allocate(size, 0);
    const int file = is_file ? open(path, O_RDONLY) : -1;
    long before = 0;
    for (long pass = 0; pass <= passes; ++pass) {
        if (is_file) {
            pass_over_file(file, size, at_random && pass != 0);
            posix_fadvise(file, 0, 0, at_random ? POSIX_FADV_RANDOM : POSIX_FADV_NORMAL);
        } else {
            pass_over_memory(memory, size, at_random && pass != 0);
        }
        before = pass == 0 ? statistic("/proc/vmstat", "pgpgin") : before;
    }
    printf("%ld\n", statistic("/proc/vmstat", "pgpgin") - before);
}

static void write_file(const char* path, long size, long passes) {
    const int file = open(path, O_WRONLY | O_CREAT, 0600);
    memset(chunk, 1, sizeof chunk);
    for (long at = 0; at < size * passes; at += CHUNK) {
        REQUIRE(pwrite(file, chunk, CHUNK, at % size) == CHUNK);
    }
    REQUIRE(file >= 0 && fsync(file) == 0);
}

static void copy_on_write(long size) {
    char* memory = allocate(size, 0);
    pass_over_memory(memory, size, false);
    const pid_t child = fork_or_fail();
    if (child == 0) {
        pass_over_memory(memory, size, false);
        _exit(0);
    }
    reap(child, 0);
}

static void balloon(long left) {
    const long size = statistic("/proc/meminfo", "MemFree:") * 1024 - left;
    int ready[2];
    REQUIRE(size > 0 && pipe(ready) == 0);
    if (fork_or_fail() == 0) {
        allocate(size, MAP_LOCKED | MAP_POPULATE);
        for (int file = 0; file <= ready[1]; ++file) {
            close(file);
        }
        pause();
    }
    close(ready[1]);
    REQUIRE(read(ready[0], chunk, 1) == 0);
}

static void print_trace(const char* path) {
    const int file = open(path, O_RDONLY | O_NONBLOCK);
    REQUIRE(file >= 0);
    while (read(file, chunk, PAGE) == PAGE) {
        REQUIRE(write(STDOUT_FILENO, chunk, PAGE) == PAGE);
    }
}

int main(int argc, char** argv) {
    REQUIRE(argc == 5);
    const char* command = argv[1];
    const long size = number(argv[3]) * MIB;
    if (strcmp(command, "write") == 0) {
        write_file(argv[2], size, number(argv[4]));
    } else if (strcmp(command, "copy") == 0) {
        copy_on_write(size);
    } else if (strcmp(command, "balloon") == 0) {
        balloon(size);
    } else if (strcmp(command, "trace") == 0) {
        print_trace(argv[2]);
    } else {
        use(argv[2], size, number(argv[4]),
            strcmp(command, "pick") == 0 || strcmp(command, "touch") == 0);
    }
    return 0;
}

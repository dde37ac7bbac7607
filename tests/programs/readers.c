// `readers HOW FILE COUNT MIB`: that many processes read a part of the file each, all at once. HOW
// is `sequence`, `random` or `direct`, which reads past the cache and never touches what it reads.
// Each marks "reader PID" as the first thing that it does, one after the other.

#include "tests/programs/guest.h"

#include <fcntl.h>
#include <stdio.h>

enum { PAGE = 4096, CHUNK = 16 * PAGE };

static _Alignas(PAGE) char chunk[CHUNK];

static void read_part(const char* how, const char* path, long start, long size) {
    const bool at_random = strcmp(how, "random") == 0;
    const int file = open(path, O_RDONLY | (strcmp(how, "direct") == 0 ? O_DIRECT : 0));
    posix_fadvise(file, 0, 0, at_random ? POSIX_FADV_RANDOM : POSIX_FADV_NORMAL);
    const long step = at_random ? PAGE : CHUNK;
    for (long at = 0; at < size; at += CHUNK) {
        REQUIRE(pread(file, chunk, step,
                      start + (at_random ? lrand48() % (size / PAGE) * PAGE : at)) == step);
    }
}

int main(int argc, char** argv) {
    REQUIRE(argc == 5);
    const long size = number(argv[4]) << 20;
    int gate[2];
    REQUIRE(pipe(gate) == 0);
    for (long index = 0; index < number(argv[3]); ++index) {
        int ready[2];
        REQUIRE(pipe(ready) == 0);
        if (fork_or_fail() == 0) {
            snprintf(chunk, sizeof chunk, "reader %d", getpid());
            mark(chunk);
            close(ready[1]);
            close(gate[1]);
            REQUIRE(read(gate[0], chunk, 1) == 0);
            read_part(argv[1], argv[2], 4 * index * size,
                      size); // Too far apart to read ahead into.
            return 0;
        }
        close(ready[1]);
        REQUIRE(read(ready[0], chunk, 1) == 0);
    }
    close(gate[1]);
    for (int status = 0; wait(&status) > 0;) {
        REQUIRE(status == 0);
    }
    return 0;
}

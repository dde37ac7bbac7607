// The work that the services slow down most, between the marks "KIND begin" and "KIND end".
//
//   strain forks COUNT     forks and runs itself so many times
//   strain pages COUNT     maps, touches and unmaps so many pages, a thousand at a time
//   strain switches COUNT  passes a byte so many times between two processes, by pipes
#include "tests/programs/guest.h"

#include <sys/mman.h>

enum { PAGE = 4096, PAGES_AT_ONCE = 1000 };

static void fork_and_exec(long count) {
    for (; count > 0; --count) {
        const pid_t child = fork_or_fail();
        if (child == 0) {
            REQUIRE(execl("/proc/self/exe", "strain", NULL) == 0);
        }
        reap(child, 0);
    }
}

static void touch_pages(long count) {
    const size_t size = (size_t)PAGE * PAGES_AT_ONCE;
    for (; count > 0; count -= PAGES_AT_ONCE) {
        char* pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(pages != MAP_FAILED && madvise(pages, size, MADV_NOHUGEPAGE) == 0);
        for (size_t at = 0; at < size; at += PAGE) {
            *(volatile char*)&pages[at] = 1;
        }
        REQUIRE(munmap(pages, size) == 0);
    }
}

static void ping_pong(long count) {
    int there[2];
    int back[2];
    REQUIRE(pipe(there) == 0 && pipe(back) == 0);
    const pid_t child = fork_or_fail();
    for (char byte = 0; count > 0; count -= 2) {
        REQUIRE(child == 0 ? read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1
                           : write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
    }
    if (child == 0) {
        _exit(0);
    }
    reap(child, 0);
}

static void measure(void (*work)(long), long count, const char* begin, const char* end) {
    REQUIRE(mark(begin) == UW_STATUS_OK);
    work(count);
    REQUIRE(mark(end) == UW_STATUS_OK);
}

int main(int argc, char** argv) {
    if (argc == 1) {
        return 0;
    }
    REQUIRE(argc == 3);
    if (strcmp(argv[1], "forks") == 0) {
        measure(fork_and_exec, number(argv[2]), "forks begin", "forks end");
    } else if (strcmp(argv[1], "pages") == 0) {
        measure(touch_pages, number(argv[2]), "pages begin", "pages end");
    } else {
        REQUIRE(strcmp(argv[1], "switches") == 0);
        measure(ping_pong, number(argv[2]), "switches begin", "switches end");
    }
    return 0;
}

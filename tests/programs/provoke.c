// Does small, exact things for probes to see.
//
//   provoke rename COUNT   sets its own name that often, and prints how many of the calls failed
//   provoke ud2            runs an undefined instruction, and prints RAX if it gets past it
//   provoke fault          writes to a new page at a fixed address
//   provoke ppid           prints what getppid returns
//   provoke map FILE       maps it for writing, and waits
//   provoke kexec          unloads the kernel that is to be started next, and fails if it may not
#include "tests/programs/guest.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAGE_SIZE = 4096, BAD_USAGE = 2 };

static long rename_self(long count) {
    long failures = 0;
    for (long done = 0; done < count; ++done) {
        failures += prctl(PR_SET_NAME, "provoke", done, 0, 0) != 0;
    }
    return failures;
}

static long run_undefined(void) {
    long result = 0;
    __asm__ volatile("ud2" : "+a"(result));
    return result;
}

static long touch_page(void) {
    volatile char* page = map_at_fixed_address(PAGE_SIZE);
    page[8] = 1;
    return page[8];
}

int main(int count, char** words) {
    const char* verb = count > 1 ? words[1] : "";
    if (strcmp(verb, "rename") == 0 && count == 3) {
        printf("%ld\n", rename_self(strtol(words[2], NULL, 10)));
    } else if (strcmp(verb, "ud2") == 0) {
        printf("%ld\n", run_undefined());
    } else if (strcmp(verb, "fault") == 0) {
        printf("%ld\n", touch_page());
    } else if (strcmp(verb, "ppid") == 0) {
        printf("%ld\n", syscall(SYS_getppid));
    } else if (strcmp(verb, "map") == 0 && count == 3) {
        const int file = open(words[2], O_RDWR);
        return mmap(NULL, PAGE_SIZE, PROT_WRITE, MAP_SHARED, file, 0) == MAP_FAILED || pause();
    } else if (strcmp(verb, "kexec") == 0) {
        return syscall(SYS_kexec_load, 0, 0, NULL, 0) != 0;
    } else {
        return BAD_USAGE;
    }
    return 0;
}

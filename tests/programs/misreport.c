// `misreport HOW`: hands the hypervisor a bad report, and prints the status that it gets.

#include "tests/programs/guest.h"

#include <stdio.h>

static struct UwProcess list[UW_MAX_PROCESSES + 1];

static unsigned long report(const void* data, size_t size) {
    unsigned long call = UW_CALL_REPORT;
    __asm__ volatile("vmcall" : "+a"(call) : "D"(data), "S"(size) : "memory");
    return call;
}

static unsigned long misreport(const char* how) {
    const size_t two = 2 * sizeof list[0];
    if (strcmp(how, "ragged") == 0) {
        return report(list, two + 1);
    }
    if (strcmp(how, "empty") == 0) {
        return report(list, 0);
    }
    if (strcmp(how, "long") == 0) {
        return report(list, sizeof list);
    }
    if (strcmp(how, "longest") == 0) {
        return report(list, sizeof list - sizeof list[0]);
    }
    if (strcmp(how, "kernel") == 0) {
        const void* text = NULL;
        __asm__("mov $-1 << 31, %0" : "=r"(text));
        return report(text, two);
    }
    if (strcmp(how, "flood") == 0) {
        unsigned long status = 0;
        for (int count = 0; count < 1000; ++count) {
            status = report(list, two);
        }
        return status;
    }
    list[1].pid = strcmp(how, "twice") == 0 ? list[0].pid : list[1].pid;
    list[1].flags = strcmp(how, "flags") == 0 ? UINT32_MAX : 0;
    if (strcmp(how, "time") == 0) {
        REQUIRE(report(list, two) == UW_STATUS_OK);
        list[0].cpu_nanoseconds = UINT64_MAX;
    }
    return report(list, two);
}

int main(int argc, char** argv) {
    REQUIRE(argc == 2);
    for (size_t index = 0; index < COUNT_OF(list); ++index) {
        list[index] = (struct UwProcess){.pid = index + 1, .name = "\x1b[2J\xff"};
    }
    printf("%lu\n", misreport(argv[1]));
    return 0;
}

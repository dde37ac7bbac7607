// scripted-report FILE ANSWERS [OPTIONS]: `uw report` with a stand-in for the hypervisor.
//
// ANSWERS has a character for each call, and the last one repeats: a status, `u` for #UD, or `q`
// to quit. Each call adds a line to FILE, unless that is `-`: the time, the reporter's pid, and
// PID:FLAGS:CPU:NAME for each process, with the name in hex.
#include "tools/uw/clock.h"
#include "tools/uw/commands.h"
#include "tools/uw/hypervisor.h"

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char* path;
static const char* answers;

bool is_watched(void) {
    return true;
}

static void record(const struct UwProcess* processes, size_t count) {
    FILE* file = fopen(path, "a");
    if (file == NULL) {
        err(EXIT_FAILURE, "%s", path);
    }
    fprintf(file, "%" PRId64 " %d", nanoseconds(CLOCK_MONOTONIC), getpid());
    for (const struct UwProcess* each = processes; each < processes + count; ++each) {
        fprintf(file, " %u:%u:%" PRIu64 ":", each->pid, each->flags, each->cpu_nanoseconds);
        for (size_t i = 0; i < sizeof each->name; ++i) {
            fprintf(file, "%02hhx", each->name[i]);
        }
    }
    fputc('\n', file);
    fclose(file);
}

unsigned long hypercall(unsigned long call, const void* data, size_t size) {
    const char answer = *answers;
    answers += answers[1] != '\0';
    if (call != UW_CALL_REPORT || answer == 'u') {
        __builtin_trap();
    }
    if (strcmp(path, "-") != 0) {
        record(data, size / sizeof(struct UwProcess));
    }
    if (answer == 'q') {
        exit(EXIT_SUCCESS);
    }
    return answer - '0';
}

int main(int argc, char** argv) {
    if (argc < 3) {
        errx(EXIT_FAILURE, "give FILE and ANSWERS");
    }
    path = argv[1];
    answers = argv[2];
    return report_command(argc - 3, argv + 3);
}

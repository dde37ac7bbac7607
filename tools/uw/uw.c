// `uw`: hands data from inside the guest to the hypervisor, which needs no privilege, and manages
// compartments.
#include "tools/uw/commands.h"
#include "tools/uw/errors.h"
#include "tools/uw/options.h"

#include <stdbool.h>
#include <string.h>

static const char usage[] =
    "usage: uw mark TEXT...       put a mark in Underwatch's log\n"
    "       uw mark -             one for each line of standard input\n"
    "       uw report [OPTIONS]   keep handing the list of processes to Underwatch\n"
    "         --interval SECONDS  the mean time between reports, 0.1 to 5 (default 1)\n"
    "         --background        detach after the first report, and give up root\n"
    "         --print             only print the list: pid, flags, CPU nanoseconds, name\n"
    "       uw box ...            run programs in compartments: see uw box --help\n";

static bool asks_for_help(int count, char** words) {
    return count == 1 && is_help(words[0]);
}

int main(int argc, char** argv) {
    if (argc >= 3 && strcmp(argv[1], "mark") == 0) {
        return mark_command(argc - 2, argv + 2);
    }
    if (argc >= 2 && strcmp(argv[1], "box") == 0) {
        return box_command(argc - 2, argv + 2);
    }
    if (argc >= 2 && strcmp(argv[1], "--confine") == 0) {
        return confine_command(argc - 2, argv + 2);
    }
    const bool report = argc >= 2 && strcmp(argv[1], "report") == 0;
    if (asks_for_help(argc - 1, argv + 1) || (report && asks_for_help(argc - 2, argv + 2))) {
        fputs(usage, stdout);
        return 0;
    }
    if (report) {
        return report_command(argc - 2, argv + 2);
    }
    fputs(usage, stderr);
    return STATUS_USAGE;
}

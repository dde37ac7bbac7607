// `uw report`: hands in the list of processes, at times that cannot be foreseen.
#include "tools/uw/background.h"
#include "tools/uw/commands.h"
#include "tools/uw/errors.h"
#include "tools/uw/hypervisor.h"
#include "tools/uw/list.h"
#include "tools/uw/options.h"
#include "tools/uw/pauses.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_ATTEMPTS = 4 };

// Each is said once.
static const char* complaints[] = {
    [UW_STATUS_TOO_LONG] = "there are more processes than Underwatch can compare: end some",
    [UW_STATUS_UNREADABLE] = "the list keeps being paged out: free some memory",
    [UW_STATUS_TOO_FAST] = "Underwatch is getting too many reports: run only one reporter",
    [UW_STATUS_NONSENSE] = "Underwatch refused a report: use the uw that came with it",
};

static void complain(unsigned long status) {
    if (status > UW_STATUS_NONSENSE) {
        status = UW_STATUS_NONSENSE;
    }
    if (complaints[status] != NULL) {
        say(complaints[status]);
        complaints[status] = NULL;
    }
}

static void exit_on_unknown_call(int number) {
    (void)number;
    static const char line[] = "uw: this version of Underwatch takes no reports: update it\n";
    (void)!write(STDERR_FILENO, line, sizeof line - 1);
    _exit(STATUS_FAILED);
}

// Returns whether the hypervisor could read it.
static bool hand_in(struct List list) {
    unsigned long status = UW_STATUS_UNREADABLE;
    for (int attempt = 0; attempt < MAX_ATTEMPTS && status == UW_STATUS_UNREADABLE; ++attempt) {
        status = hypercall(UW_CALL_REPORT, list.processes, list.count * sizeof *list.processes);
    }
    complain(list.count > UW_MAX_PROCESSES ? UW_STATUS_TOO_LONG : status);
    return status != UW_STATUS_UNREADABLE;
}

static _Noreturn void keep_reporting(struct Options options) {
    signal(SIGILL, exit_on_unknown_call);
    for (bool parent_waits = options.background;;
         pause_for((0.5 + random_fraction()) * options.interval)) {
        if (hand_in(list_processes()) && parent_waits) {
            release_parent();
            parent_waits = false;
        }
    }
}

static void print_process(const struct UwProcess* process) {
    printf("%" PRIu32 " %" PRIu32 " %" PRIu64 " ", process->pid, process->flags,
           process->cpu_nanoseconds);
    for (size_t i = 0; i < strnlen(process->name, sizeof process->name); ++i) {
        const unsigned char byte = process->name[i];
        printf(byte >= ' ' && byte <= '~' && byte != '\\' ? "%c" : "\\x%02x", byte);
    }
    putchar('\n');
}

static int print_list(struct List list) {
    for (size_t i = 0; i < list.count; ++i) {
        print_process(&list.processes[i]);
    }
    return fflush(stdout) == 0 ? 0 : fail("the list could not be written: send it elsewhere");
}

int report_command(int count, char** words) {
    const struct Options options = parse_options(count, words);
    if (!options.print && !is_watched()) {
        return fail("this machine does not run under Underwatch: boot it so, or use --print");
    }
    if (options.background) {
        enter_background();
    }
    prepare_to_list();
    if (options.print) {
        return print_list(list_processes());
    }
    keep_reporting(options);
}

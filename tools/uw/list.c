// The hypervisor pairs the list with its own view at the instant of the call. So the slow work
// comes first, and the last stage is short and is done again if anything came in between.
#include "tools/uw/list.h"

#include "tools/uw/array.h"
#include "tools/uw/clock.h"
#include "tools/uw/tasks.h"

#include <string.h>

enum { MAX_FOLDERS_AGE = 2 * MILLISECOND, MAX_TIME_AWAY = MILLISECOND / 2, MAX_ROUNDS = 4 };
enum { INIT_PID = 1 };

// Grows only while this process is off the CPU. Reading its CPU clock can end its time slice, so
// that comes first.
static int64_t time_away(void) {
    const int64_t running = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
    return nanoseconds(CLOCK_MONOTONIC) - running;
}

static struct List read_clocks(const struct Tasks* tasks) {
    static struct UwProcess* processes;
    static size_t capacity;
    processes = reserve(processes, &capacity, tasks->count, sizeof *processes);
    size_t count = 0;
    for (size_t i = 0; i < tasks->count; ++i) {
        const struct Task* task = &tasks->items[i];
        const int64_t time = task->is_listed ? nanoseconds(task->clock) : -1;
        if (time >= 0) {
            struct UwProcess* process = &processes[count++];
            process->pid = task->folder.pid;
            process->flags = time == 0 || task->borrows_space ? UW_PROCESS_SPACELESS : 0;
            process->cpu_nanoseconds = time;
            memcpy(process->name, task->stat.name, sizeof process->name);
        }
    }
    return (struct List){processes, count};
}

void prepare_to_list(void) {
    open_proc();
    struct Stat init;
    if (!read_stat(INIT_PID, &init)) {
        say("/proc withholds other users' processes, which will seem hidden: turn hidepid off");
    }
}

struct List list_processes(void) {
    static struct Tasks tasks;
    const int64_t start = nanoseconds(CLOCK_MONOTONIC);
    update_tasks(&tasks);
    for (int round = 1;; ++round) {
        const int64_t away = time_away();
        const bool is_stale = round > 1 || nanoseconds(CLOCK_MONOTONIC) - start > MAX_FOLDERS_AGE;
        const bool found_new = is_stale && add_new_tasks(&tasks);
        const struct List list = read_clocks(&tasks);
        if (round == MAX_ROUNDS || (!found_new && time_away() - away <= MAX_TIME_AWAY)) {
            return list;
        }
    }
}

#include "tools/uw/tasks.h"

#include "tools/uw/array.h"
#include "tools/uw/clock.h"

#include <unistd.h>

// What readdir gives when the kernel could not make an inode.
enum { UNKNOWN_INODE = 1 };

// Linux hands out the pids below RESERVED_PIDS only once, so nothing new appears among the kernel's
// first threads. Root can ask for such a pid, though, so some scans skip nothing.
enum { KTHREADD_PID = 2, RESERVED_PIDS = 300, FULL_SCAN_PERIOD = 8 };

enum Depth { NEW_TASKS, USER_TASKS, ALL_FOLDERS };

// A leader that has exited shows no size, although its threads still have the memory.
static bool is_leaderless(const struct Stat* stat) {
    return stat->size == 0 && stat->threads > 1;
}

static bool has_memory(const struct Stat* stat) {
    return !stat->is_kernel_thread && (stat->size != 0 || is_leaderless(stat));
}

// On older kernels a helper such as modprobe starts as a kernel thread, but never idles as one.
static bool stays_in_kernel(const struct Stat* stat) {
    return stat->is_kernel_thread && stat->state != 'R' && stat->state != 'D';
}

// A process must run to change its name or lose its memory. The last moments of a thread may be
// missing from the clock, so that of a leaderless process proves nothing. We ourselves always
// run and never change.
static void examine(struct Task* task, bool is_self) {
    const int64_t time = is_self ? 0 : nanoseconds(task->clock);
    const ino_t inode = time < 0 ? 0 : find_stat(task->folder.pid);
    if (inode != task->stat_inode || time != task->stat_time || is_leaderless(&task->stat)) {
        task->stat_inode = inode != 0 && read_stat(task->folder.pid, &task->stat) ? inode : 0;
        task->stat_time = time;
    }
    task->is_listed = task->stat_inode != 0 && has_memory(&task->stat);
    task->stays_in_kernel = task->stat_inode != 0 && stays_in_kernel(&task->stat);
}

static int compare_pids(const void* pid, const void* task) {
    return *(const pid_t*)pid - ((const struct Task*)task)->folder.pid;
}

// Either of the two changes the sizes of both, so those that were kept are of no use.
static bool is_vfork_child(const struct Tasks* tasks, const struct Task* task) {
    if (task->stat.has_executed) {
        return false;
    }
    const struct Task* known =
        bsearch(&task->stat.parent, tasks->items, tasks->count, sizeof *task, compare_pids);
    struct Stat child;
    struct Stat parent;
    return known != NULL && known->stat.state == 'D' && read_stat(task->folder.pid, &child) &&
           read_stat(child.parent, &parent) && !child.has_executed && parent.state == 'D' &&
           child.size == parent.size && child.resident == parent.resident;
}

static bool is_same(struct Folder one, struct Folder other) {
    return one.pid == other.pid && one.inode == other.inode && one.inode != UNKNOWN_INODE;
}

static void append(struct Tasks* tasks, const struct Task* task) {
    tasks->items = reserve(tasks->items, &tasks->capacity, tasks->count + 1, sizeof *task);
    tasks->items[tasks->count++] = *task;
}

static bool is_early_kernel_thread(const struct Tasks* tasks, size_t index) {
    return index < tasks->count && tasks->items[index].stays_in_kernel &&
           tasks->items[index].folder.pid < RESERVED_PIDS;
}

// They would be most of the cost of readdir. The last of them is read again, as the place to go on.
static void skip_early_kernel_threads(const struct Tasks* before, size_t first, struct Tasks* now) {
    if (is_early_kernel_thread(before, first)) {
        size_t last = first;
        while (is_early_kernel_thread(before, last + 1)) {
            append(now, &before->items[last++]);
        }
        skip_to_folder(before->items[last].folder);
    }
}

// Merges the folders of now with the tasks of before.
static bool scan(struct Tasks* tasks, enum Depth depth) {
    static struct Tasks spare;
    struct Tasks now = {spare.items, 0, spare.capacity};
    const pid_t self = getpid();
    size_t old = 0;
    bool found_new = false;
    rewind_folders();
    for (struct Folder folder; next_folder(&folder);) {
        while (old < tasks->count && tasks->items[old].folder.pid < folder.pid) {
            ++old;
        }
        const bool is_new = old == tasks->count || !is_same(tasks->items[old].folder, folder);
        struct Task task = is_new ? (struct Task){0} : tasks->items[old];
        task.folder = folder;
        if (is_new && clock_getcpuclockid(folder.pid, &task.clock) != 0) {
            continue;
        }
        if (is_new || (depth != NEW_TASKS && !task.stays_in_kernel)) {
            examine(&task, folder.pid == self);
        }
        found_new |= is_new && task.is_listed;
        append(&now, &task);
        if (folder.pid == KTHREADD_PID && !is_new && depth != ALL_FOLDERS) {
            skip_early_kernel_threads(tasks, old + 1, &now);
        }
    }
    spare = *tasks;
    *tasks = now;
    return found_new;
}

static void find_vfork_children(struct Tasks* tasks) {
    for (size_t i = 0; i < tasks->count; ++i) {
        struct Task* task = &tasks->items[i];
        task->borrows_space = task->is_listed && is_vfork_child(tasks, task);
    }
}

void update_tasks(struct Tasks* tasks) {
    static unsigned updates;
    scan(tasks, ++updates % FULL_SCAN_PERIOD == 0 ? ALL_FOLDERS : USER_TASKS);
    find_vfork_children(tasks);
}

bool add_new_tasks(struct Tasks* tasks) {
    const bool found_new = scan(tasks, NEW_TASKS);
    if (found_new) {
        find_vfork_children(tasks);
    }
    return found_new;
}

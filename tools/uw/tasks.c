#include "tools/uw/tasks.h"

#include "tools/uw/array.h"
#include "tools/uw/clock.h"

// What readdir gives when the kernel could not make an inode.
enum { UNKNOWN_INODE = 1 };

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
// missing from the clock, so that of a leaderless process proves nothing.
static void examine(struct Task* task) {
    const int64_t time = nanoseconds(task->clock);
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

// Merges the folders of now with the tasks of before.
static bool scan(struct Tasks* tasks, bool examine_all) {
    static struct Tasks spare;
    struct Tasks now = {spare.items, 0, spare.capacity};
    size_t old = 0;
    bool found_new = false;
    rewind_folders();
    for (struct Folder folder; next_folder(&folder);) {
        while (old < tasks->count && tasks->items[old].folder.pid < folder.pid) {
            ++old;
        }
        now.items = reserve(now.items, &now.capacity, now.count + 1, sizeof *now.items);
        struct Task* task = &now.items[now.count];
        const bool is_new = old == tasks->count || !is_same(tasks->items[old].folder, folder);
        *task = is_new ? (struct Task){.folder = folder} : tasks->items[old];
        if (is_new && clock_getcpuclockid(folder.pid, &task->clock) != 0) {
            continue;
        }
        if (is_new || (examine_all && !task->stays_in_kernel)) {
            examine(task);
        }
        found_new |= is_new && task->is_listed;
        ++now.count;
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
    scan(tasks, true);
    find_vfork_children(tasks);
}

bool add_new_tasks(struct Tasks* tasks) {
    const bool found_new = scan(tasks, false);
    if (found_new) {
        find_vfork_children(tasks);
    }
    return found_new;
}

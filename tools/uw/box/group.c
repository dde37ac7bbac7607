#include "tools/uw/box/group.h"

#include "tools/uw/box/paths.h"
#include "tools/uw/box/system.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <linux/sched.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#define GROUPS "/sys/fs/cgroup"
#define OURS GROUPS "/underwatch"

enum { PATIENCE_MILLISECONDS = 60000, CPU_PERIOD = 100000, PERCENT = 100, EVENTS_SIZE = 100 };

static const char* group_of(const struct Box* box) {
    return text(OURS "/box-%s", box->name);
}

static const char* file_of(const struct Box* box, const char* name) {
    return below(group_of(box), name);
}

enum State state_of(const struct Box* box) {
    const char* events = read_file(file_of(box, "cgroup.events"), NULL);
    if (events == NULL || strstr(events, "populated 1") == NULL) {
        return STOPPED;
    }
    return strstr(events, "frozen 1") != NULL ? SUSPENDED : RUNNING;
}

size_t process_count(const struct Box* box) {
    size_t count = 0;
    for (const char* at = read_file(file_of(box, "cgroup.procs"), NULL); at != NULL && *at != '\0';
         ++at) {
        count += *at == '\n';
    }
    return count;
}

static void mount_groups(void) {
    struct statfs system;
    must(statfs(GROUPS, &system), "find " GROUPS);
    if (system.f_type == SYSFS_MAGIC) {
        must(mount("cgroup2", GROUPS, "cgroup2", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL),
             "mount " GROUPS);
    } else if (system.f_type != CGROUP2_SUPER_MAGIC) {
        refuse(GROUPS " has control groups of version 1: boot with cgroup_no_v1=all");
    }
}

static bool enable(const char* controller) {
    const char* request = text("+%s", controller);
    return write_file(GROUPS "/cgroup.subtree_control", request) == 0 &&
           write_file(OURS "/cgroup.subtree_control", request) == 0;
}

// Only a limit turns its controller on, since that costs all of the machine.
static void limit(const struct Box* box, const char* controller, uint64_t most, const char* more) {
    const char* file = file_of(box, text("%s.max", controller));
    if (most == 0) {
        write_file(file, "max");
    } else {
        must(enable(controller) ? write_file(file, text("%" PRIu64 "%s", most, more)) : -1,
             "set the limit for %s", controller);
    }
}

void apply_limits(const struct Box* box) {
    const struct Settings* settings = &box->settings;
    limit(box, "cpu", settings->cpu * (CPU_PERIOD / PERCENT), text(" %d", CPU_PERIOD));
    limit(box, "memory", settings->memory, "");
    limit(box, "pids", settings->tasks, "");
    write_file(file_of(box, "memory.swap.max"),
               settings->memory == 0 ? "max" : text("%" PRIu64, settings->memory));
}

void make_group(const struct Box* box) {
    mount_groups();
    if (mkdir(OURS, 0755) == 0) {
        enable("memory"); // So that a suspended compartment can give its pages up.
    }
    rmdir(group_of(box)); // One that was left frozen.
    must(mkdir(group_of(box), 0755), "make %s", group_of(box));
    apply_limits(box);
}

pid_t fork_into_group(const struct Box* box, uint64_t namespaces) {
    const int group = must(open(group_of(box), O_PATH | O_CLOEXEC), "open %s", group_of(box));
    struct clone_args how = {
        .flags = namespaces | CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = group};
    const pid_t child =
        must(syscall(SYS_clone3, &how, sizeof how), "start a process in %s", box->name);
    close(group);
    return child;
}

static void await(const struct Box* box, const char* line) {
    const int events =
        must(open(file_of(box, "cgroup.events"), O_RDONLY | O_CLOEXEC), "watch %s", group_of(box));
    for (;;) {
        char content[EVENTS_SIZE] = "";
        must(pread(events, content, sizeof content - 1, 0), "watch %s", group_of(box));
        if (strstr(content, line) != NULL) {
            break;
        }
        if (poll(&(struct pollfd){events, POLLPRI, 0}, 1, PATIENCE_MILLISECONDS) == 0) {
            refuse("a process of %s is stuck in the kernel: try again later", box->name);
        }
    }
    close(events);
}

void freeze_group(const struct Box* box, bool frozen) {
    must(write_file(file_of(box, "cgroup.freeze"), frozen ? "1" : "0"), "freeze or thaw %s",
         box->name);
    await(box, frozen ? "frozen 1" : "frozen 0");
    const char* used = read_file(file_of(box, "memory.current"), NULL);
    if (frozen && used != NULL) {
        write_file(file_of(box, "memory.reclaim"), used); // As far as there is swap for it.
    }
}

// The kernel itself sends these signals, so they cross the border.
void end_group(const struct Box* box) {
    if (state_of(box) != STOPPED) {
        must(write_file(file_of(box, "cgroup.kill"), "1"), "stop %s", box->name);
        await(box, "populated 0");
    }
    rmdir(group_of(box));
}

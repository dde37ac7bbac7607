#include "tools/uw/box/keeper.h"

#include "tools/uw/box/disk.h"
#include "tools/uw/box/group.h"
#include "tools/uw/box/layers.h"
#include "tools/uw/box/member.h"
#include "tools/uw/box/network.h"
#include "tools/uw/box/system.h"
#include "tools/uw/box/view.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static struct Keeper read_keeper(const struct Box* box) {
    const char* line = read_file(part_of(box, "keeper"), NULL);
    if (line == NULL || strtol(line, NULL, 10) <= 0) {
        refuse("the start of %s was interrupted: stop it first", box->name);
    }
    return (struct Keeper){(pid_t)strtol(line, NULL, 10), strstr(line, "stays") != NULL};
}

static void write_keeper(const struct Box* box, struct Keeper keeper) {
    const char* path = part_of(box, "keeper");
    unlink(path); // Truncating it would make ext4 write it out at once.
    const int file = must(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600), "make %s", path);
    must(dprintf(file, "%d%s\n", keeper.pid, keeper.stays ? " stays" : ""), "write %s", path);
    close(file);
}

static _Noreturn void keep(const struct Box* box, int outside, int ready) {
    const struct UwEntry entry = entry_for(box, true);
    setsid();
    write_file("/proc/self/oom_score_adj", "-1000");
    if (box->settings.is_isolated) {
        must(unshare(CLONE_NEWCGROUP), "make a namespace for control groups");
        connect_network(outside, box->settings.address);
        enter_view(box);
    }
    must(chdir("/"), "enter /");
    become_member(box, &entry);
    prctl(PR_SET_DUMPABLE, 0);
    prctl(PR_SET_NAME, "uw-box");
    signal(SIGCHLD, SIG_IGN); // So that the orphans which it inherits are reaped.
    must(write(ready, "", 1), "report the start");
    close_range(0, UINT_MAX, 0);
    for (;;) {
        pause();
    }
}

void load_modules(const struct Box* box) {
    if (box->settings.is_isolated && access("/sys/module/overlay", F_OK) != 0) {
        call((const char*[]){"modprobe", "-q", "overlay", NULL});
    }
    if (box->settings.address != 0 && access("/sys/module/veth", F_OK) != 0) {
        call((const char*[]){"modprobe", "-q", "veth", NULL});
    }
}

static pid_t start_keeper(const struct Box* box) {
    load_modules(box);
    mount_layers(box);
    make_group(box);
    unlink(part_of(box, "keeper"));
    int ready[2];
    must(pipe2(ready, O_CLOEXEC), "make a pipe");
    const int outside = open_routing();
    const pid_t pid =
        fork_into_group(box, box->settings.is_isolated ? NAMESPACES & ~CLONE_NEWCGROUP : 0);
    if (pid == 0) {
        keep(box, outside, ready[1]);
    }
    close(outside);
    close(ready[1]);
    if (read(ready[0], &(char){0}, 1) != 1) { // It has said why.
        end_group(box);
        exit(failure_status);
    }
    close(ready[0]);
    note_start(box);
    return pid;
}

void need_no_commit(const struct Box* box) {
    if (has_part(box, "commit")) {
        refuse("a commit of %s was interrupted: finish it with uw box commit %s", box->name,
               box->name);
    }
}

struct Keeper start_box(const struct Box* box, bool stays) {
    need_no_commit(box);
    const enum State state = state_of(box);
    if (state == SUSPENDED) {
        refuse("%s is suspended: resume it first", box->name);
    }
    struct Keeper keeper =
        state == RUNNING ? read_keeper(box) : (struct Keeper){start_keeper(box), 0};
    if (state == STOPPED || stays) {
        keeper.stays = stays;
        write_keeper(box, keeper);
    }
    return keeper;
}

static bool is_idle(const struct Box* box) {
    return process_count(box) <= 1;
}

void stop_unless_needed(const struct Box* box) {
    if (state_of(box) == RUNNING && is_idle(box) && !read_keeper(box).stays) {
        end_group(box);
    }
}

void need_stopped(const struct Box* box) {
    if (!is_idle(box)) {
        refuse("programs still run in %s: end them with uw box stop %s", box->name, box->name);
    }
    end_group(box);
}

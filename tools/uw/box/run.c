#include "tools/uw/box/run.h"

#include "tools/uw/box/group.h"
#include "tools/uw/box/keeper.h"
#include "tools/uw/box/member.h"
#include "tools/uw/box/paths.h"
#include "tools/uw/box/terminal.h"
#include "tools/uw/box/view.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

// Through the system's own /dev/null, root inside could change that one's mode.
static void reopen_null(dev_t null) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
        struct stat status;
        if (fstat(stream, &status) == 0 && S_ISCHR(status.st_mode) && status.st_rdev == null) {
            // A pipe's end, should someone inside have removed or replaced theirs.
            int own = open("/dev/null", O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
            int ends[2];
            if (own < 0 && pipe2(ends, O_CLOEXEC) == 0) {
                own = ends[0];
            }
            must(dup2(own, stream), "open /dev/null inside");
        }
    }
}

static _Noreturn void become_command(const struct Box* box, int keeper, int master, char** words) {
    const struct UwEntry entry = entry_for(box, false);
    char here[PATH_MAX] = "/";
    const bool has_folder = getcwd(here, sizeof here) != NULL;
    struct stat null = {0};
    stat("/dev/null", &null);
    setsid();
    if (master >= 0) {
        take_terminal(master);
    }
    if (box->settings.is_isolated) {
        must(setns(keeper, NAMESPACES & ~CLONE_NEWPID), "enter %s", box->name);
    }
    close_range(STDERR_FILENO + 1, UINT_MAX, 0);
    become_member(box, &entry);
    reopen_null(null.st_rdev);
    if (has_folder && chdir(here) != 0) {
        tell("%s has no folder %s, so the command starts in /", box->name, here);
    }
    setenv("UW_BOX", box->name, 1);
    release_signals();
    execvp(words[0], words);
    failure_status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
    refuse("cannot run %s in %s: %s", words[0], box->name, strerror(errno));
}

int run_in(const struct Box* box, char** words) {
    const char* shell = getenv("SHELL");
    char* of_shell[] = {text("%s", shell != NULL && shell[0] != '\0' ? shell : "/bin/sh"), NULL};
    const pid_t pid = start_box(box, false).pid;
    const bool is_isolated = box->settings.is_isolated;
    const int keeper = is_isolated ? must(pidfd_open(pid, 0), "find %s", box->name) : -1;
    const int master = open_terminal(is_isolated ? pid : getpid());
    if (is_isolated) {
        must(setns(keeper, CLONE_NEWPID), "enter %s", box->name); // Only children do.
    }
    prctl(PR_SET_DUMPABLE, 0); // Members see the child before it has left the system's files.
    hold_signals();
    const pid_t command = fork_into_group(box, 0);
    if (command == 0) {
        become_command(box, keeper, master, words[0] != NULL ? words : of_shell);
    }
    unlock_box(box);
    const int status = attend(command, master);
    lock_box(box);
    stop_unless_needed(box);
    return status;
}

static const char* box_name_for(const char* program) {
    char* name = text("%.*s", (int)UW_MAX_COMPARTMENT_NAME,
                      text("untrusted-%s", name_of(resolved(absolute(program)))));
    for (char* at = name; *at != '\0'; ++at) {
        *at = (char)(isalnum((unsigned char)*at) || *at == '.' || *at == '-' ? *at : '_');
    }
    return name;
}

int run_untrusted(char** words) {
    failure_status = STATUS_CANNOT_RUN;
    if (geteuid() != 0) {
        refuse("%s is untrusted, and only root can start its compartment: run it as root",
               words[0]);
    }
    run_from_read_only_mount();
    const char* name = box_name_for(words[0]);
    const struct Box box = open_or_make_box(name);
    if (strchr(words[0], '/') == NULL) { // It must not be looked for on the path.
        words[0] = text("./%s", words[0]);
    }
    return run_in(&box, words);
}

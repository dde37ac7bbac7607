#include "tools/uw/background.h"

#include "tools/uw/errors.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NOBODY = 65534 };

static int null = -1;
static int to_parent = -1;

static void require(bool done, const char* what) {
    if (!done) {
        fprintf(stderr, "uw: cannot %s (%s): leave out --background\n", what, strerror(errno));
        exit(STATUS_FAILED);
    }
}

static int wait_for_release(pid_t child, int from_child) {
    char released = 0;
    if (read(from_child, &released, 1) == 1) {
        return 0;
    }
    int status = 0;
    if (waitpid(child, &status, 0) == child && WIFEXITED(status)) {
        return WEXITSTATUS(status); // It has said why.
    }
    return fail("the reporter was killed before its first report: start it again");
}

static void give_up_root(void) {
    require(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0,
            "become user 65534");
}

void enter_background(void) {
    closefrom(STDERR_FILENO + 1);
    do { // Fills any standard stream that is closed, lest a file that we need take its place.
        null = open("/dev/null", O_RDWR);
        require(null >= 0, "open /dev/null");
    } while (null <= STDERR_FILENO);

    int ends[2];
    require(pipe(ends) == 0, "make a pipe");
    signal(SIGCHLD, SIG_DFL); // If it were ignored, the child's status would be lost.
    const pid_t child = fork();
    require(child >= 0, "fork");
    if (child != 0) {
        close(ends[1]);
        exit(wait_for_release(child, ends[0]));
    }
    close(ends[0]);
    to_parent = ends[1];
    signal(SIGPIPE, SIG_IGN);
    require(setsid() > 0 && chdir("/") == 0, "detach");
    if (geteuid() == 0) {
        give_up_root();
    }
}

void release_parent(void) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
        require(dup2(null, stream) == stream, "detach");
    }
    require(write(to_parent, "", 1) == 1 || errno == EPIPE, "wake the parent");
    close(to_parent);
    close(null);
}

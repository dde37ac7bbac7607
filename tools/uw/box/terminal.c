#include "tools/uw/box/terminal.h"

#include "tools/uw/box/messages.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

enum { STREAMS = 3, CHUNK = 4096, MOST_LAST_CHUNKS = 64, KILLED = 128 };

static sigset_t held;
static sigset_t held_before;

// Output is best, since it can be written to.
static int users_terminal(void) {
    static const int streams[] = {STDOUT_FILENO, STDERR_FILENO, STDIN_FILENO};
    for (int i = 0; i < STREAMS; ++i) {
        if (isatty(streams[i])) {
            return streams[i];
        }
    }
    return -1;
}

static void copy_size(int master) {
    struct winsize size;
    if (ioctl(users_terminal(), TIOCGWINSZ, &size) == 0) {
        ioctl(master, TIOCSWINSZ, &size);
    }
}

int open_terminal(pid_t keeper) {
    if (users_terminal() < 0) {
        return -1;
    }
    const int master = must(open(text("/proc/%d/root/dev/pts/ptmx", keeper),
                                 O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC),
                            "make a terminal");
    struct termios modes;
    if (tcgetattr(users_terminal(), &modes) == 0) {
        tcsetattr(master, TCSANOW, &modes);
    }
    copy_size(master);
    must(unlockpt(master), "make a terminal");
    return master;
}

void take_terminal(int master) {
    const int own = must(ioctl(master, TIOCGPTPEER, O_RDWR | O_CLOEXEC), "open the terminal");
    must(ioctl(own, TIOCSCTTY, 0), "take the terminal");
    for (int stream = 0; stream < STREAMS; ++stream) {
        if (isatty(stream)) {
            dup2(own, stream);
        }
    }
}

void hold_signals(void) {
    static const int signals[] = {SIGCHLD, SIGWINCH, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    sigemptyset(&held);
    for (size_t i = 0; i < sizeof signals / sizeof *signals; ++i) {
        sigaddset(&held, signals[i]);
    }
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &held, &held_before);
}

void release_signals(void) {
    sigprocmask(SIG_SETMASK, &held_before, NULL);
}

static bool show_output(int master) {
    char bytes[CHUNK];
    const ssize_t size = read(master, bytes, sizeof bytes);
    for (ssize_t done = 0, step = 0; done < size && step >= 0; done += step) {
        step = write(users_terminal(), bytes + done, size - done);
    }
    return size > 0;
}

// One at a time, so that none is lost when the command does not read.
static bool pass_key(int master) {
    char key = 0;
    return read(STDIN_FILENO, &key, 1) == 1 && write(master, &key, 1) == 1;
}

// True once the command has ended.
static bool take_signal(int signals, pid_t command, int master, int* status) {
    struct signalfd_siginfo got = {0};
    must(read(signals, &got, sizeof got), "wait for the command");
    if (got.ssi_signo == SIGWINCH) {
        copy_size(master);
    } else if (got.ssi_signo != SIGCHLD) {
        kill(command, (int)got.ssi_signo);
    }
    return waitpid(command, status, WNOHANG) == command;
}

static bool can_write(int master) {
    return poll(&(struct pollfd){master, POLLOUT, 0}, 1, 0) == 1;
}

int attend(pid_t command, int master) {
    struct termios modes;
    bool takes_keys =
        master >= 0 && tcgetpgrp(STDIN_FILENO) == getpgrp() && tcgetattr(STDIN_FILENO, &modes) == 0;
    const bool is_raw = takes_keys;
    if (is_raw) {
        struct termios raw = modes;
        cfmakeraw(&raw);
        tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    }
    // Held open, so that the master does not hang up whenever the command has it closed.
    const int slave = master >= 0 ? ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY) : -1;
    const int signals = must(signalfd(-1, &held, 0), "wait for the command");
    int status = 0;
    for (bool has_ended = false; !has_ended;) {
        const bool has_room = takes_keys && can_write(master);
        struct pollfd ready[] = {{signals, POLLIN, 0},
                                 {master, takes_keys && !has_room ? POLLIN | POLLOUT : POLLIN, 0},
                                 {has_room ? STDIN_FILENO : -1, POLLIN, 0}};
        poll(ready, sizeof ready / sizeof *ready, -1);
        if (ready[1].revents != 0) {
            show_output(master);
        }
        takes_keys = takes_keys && (ready[2].revents == 0 || pass_key(master));
        has_ended = ready[0].revents != 0 && take_signal(signals, command, master, &status);
    }
    for (int i = 0; master >= 0 && i < MOST_LAST_CHUNKS && show_output(master); ++i) {
    }
    close(slave);
    close(master);
    if (is_raw) {
        tcsetattr(STDIN_FILENO, TCSADRAIN, &modes);
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : KILLED + WTERMSIG(status);
}

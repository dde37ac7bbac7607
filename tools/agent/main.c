// Process 1 of the default guest, which runs commands for the host.
//
// People count this guest's processes and time them, so the agent starts none of its own and
// sleeps until there is work.

#include "fatal.h"
#include "jobs.h"
#include "pace.h"
#include "root.h"
#include "system.h"
#include "wire.h"

#include <signal.h>
#include <sys/epoll.h>
#include <sys/reboot.h>
#include <sys/signalfd.h>
#include <unistd.h>

static int events = -1;

static void watch(int file) {
    struct epoll_event event = {.events = EPOLLIN, .data.fd = file};
    if (epoll_ctl(events, EPOLL_CTL_ADD, file, &event) != 0) {
        fatal("wait for", "input");
    }
}

static _Noreturn void shut_down(int how) {
    pace_set(true);
    wire_drain();
    system_shut_down(how);
}

static void handle_message(const struct message* message) {
    switch (message->kind) {
    case MESSAGE_RUN:
        jobs_start(message, events);
        break;
    case MESSAGE_KILL:
        jobs_kill(message->job);
        break;
    case MESSAGE_ASK:
        pace_set(jobs_running()); // The emulator's pace has not gone back with us.
        if (!jobs_have(message->job)) {
            wire_send(MESSAGE_GONE, message->job, NULL, 0);
        }
        break;
    case MESSAGE_POWER_OFF:
        shut_down(RB_POWER_OFF);
    case MESSAGE_REBOOT:
        shut_down((int)RB_AUTOBOOT);
    default:
        break;
    }
}

// BusyBox's halt, poweroff and reboot send SIGUSR1, SIGUSR2 and SIGTERM.
static int open_signals(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    sigaddset(&set, SIGUSR1);
    sigaddset(&set, SIGUSR2);
    sigaddset(&set, SIGTERM);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return signalfd(-1, &set, SFD_CLOEXEC);
}

static void handle_signal(int signals) {
    struct signalfd_siginfo info;
    if (read(signals, &info, sizeof info) != sizeof info) {
        return;
    }
    jobs_reap();
    if (info.ssi_signo != SIGCHLD) {
        shut_down(info.ssi_signo == SIGTERM ? (int)RB_AUTOBOOT : RB_POWER_OFF);
    }
}

int main(int argc, char** argv) {
    if (getpid() != 1) {
        fputs("underwatch-agent runs only as process 1 of the emulated guest\n", stderr);
        return EXIT_FAILURE;
    }
    if (argc > 0 && strcmp(argv[0], "/init") == 0) {
        root_enter();
    }
    system_prepare();

    events = epoll_create1(EPOLL_CLOEXEC);
    int signals = open_signals();
    pace_start();
    int port = wire_open("/dev/ttyS3");
    watch(signals);
    watch(port);
    wire_send(MESSAGE_READY, 0, NULL, 0);

    for (bool was_busy = true;;) {
        if (jobs_running() != was_busy) {
            was_busy = !was_busy;
            pace_set(was_busy);
        }
        // One at a time, since handling an event may empty or close the file of the next.
        struct epoll_event event;
        if (epoll_wait(events, &event, 1, -1) != 1) {
            continue;
        }
        if (event.data.fd == port) {
            wire_receive(handle_message);
        } else if (event.data.fd == signals) {
            handle_signal(signals);
        } else {
            jobs_forward(event.data.fd);
        }
    }
}

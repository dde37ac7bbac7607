#include "jobs.h"

#include "fatal.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_JOBS = 64, STREAMS = 2 };
enum { STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127, STATUS_SIGNAL_BASE = 128 };

struct job {
    pid_t pid; // 0 while the slot is free
    uint32_t number;
    int pipes[STREAMS]; // -1 once closed
};

static const enum message_kind stream_kinds[STREAMS] = {MESSAGE_STDOUT, MESSAGE_STDERR};
static struct job jobs[MAX_JOBS];

static struct job* job_with_pid(pid_t pid) {
    for (struct job* job = jobs; job < jobs + MAX_JOBS; job++) {
        if (job->pid == pid) {
            return job;
        }
    }
    return NULL;
}

bool jobs_running(void) {
    for (const struct job* job = jobs; job < jobs + MAX_JOBS; job++) {
        if (job->pid != 0) {
            return true;
        }
    }
    return false;
}

bool jobs_have(uint32_t number) {
    for (const struct job* job = jobs; job < jobs + MAX_JOBS; job++) {
        if (job->pid != 0 && job->number == number) {
            return true;
        }
    }
    return false;
}

static char** split_arguments(const struct message* request) {
    // There are no more arguments than bytes, and calloc leaves the unused part untouched.
    char** argv = calloc(request->size + 1, sizeof *argv);
    char* end = request->payload + request->size;
    size_t count = 0;
    for (char* next = request->payload; argv != NULL && next < end; next += strlen(next) + 1) {
        argv[count++] = next;
    }
    return argv;
}

// posix_spawn borrows our address space until the exec, so a command adds exactly one of its own.
static int spawn(pid_t* pid, char** argv, const int outputs[STREAMS]) {
    sigset_t no_signals;
    sigemptyset(&no_signals);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &no_signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&files, outputs[0], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, outputs[1], STDERR_FILENO);

    int error = posix_spawnp(pid, argv[0], &files, &attributes, argv, environ);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    return error;
}

// Returns 0 or an errno. After a failure the pipes reach their end and are closed like any others.
static int launch(struct job* job, char** argv, int events) {
    int outputs[STREAMS];
    int opened = 0;
    for (int ends[2]; opened < STREAMS && pipe2(ends, O_CLOEXEC) == 0; opened++) {
        struct epoll_event event = {.events = EPOLLIN, .data.fd = ends[0]};
        epoll_ctl(events, EPOLL_CTL_ADD, ends[0], &event);
        job->pipes[opened] = ends[0];
        outputs[opened] = ends[1];
    }
    int error = opened == STREAMS ? spawn(&job->pid, argv, outputs) : errno;
    while (opened > 0) {
        close(outputs[--opened]);
    }
    return error;
}

static void refuse(const struct message* request, int error) {
    char line[WIRE_MAX_SENT];
    int size = snprintf(line, sizeof line, "%.1000s: %s\n", request->payload,
                        error == ENOENT ? "command not found" : strerror(error));
    uint8_t status = error == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
    wire_send(MESSAGE_STDERR, request->job, line, size);
    wire_send(MESSAGE_STATUS, request->job, &status, sizeof status);
}

void jobs_start(const struct message* request, int events) {
    if (request->size == 0 || request->payload[request->size - 1] != '\0') {
        return;
    }
    struct job* job = job_with_pid(0);
    char** argv = split_arguments(request);
    int error = EAGAIN;
    if (job != NULL && argv != NULL && argv[0] != NULL) {
        job->number = request->job;
        error = launch(job, argv, events);
    }
    free(argv);
    if (error != 0) {
        refuse(request, error);
    }
}

void jobs_kill(uint32_t number) {
    for (struct job* job = jobs; job < jobs + MAX_JOBS; job++) {
        if (job->pid != 0 && job->number == number) {
            kill(-job->pid, SIGKILL);
        }
    }
}

// A pipe that outlives its command belongs to a background job. It is still read, so that the job
// neither blocks nor dies of SIGPIPE, but what it says goes nowhere.
static ssize_t forward(int pipe) {
    char data[WIRE_MAX_SENT];
    ssize_t size = read(pipe, data, sizeof data);
    for (struct job* job = jobs; job < jobs + MAX_JOBS; job++) {
        for (int stream = 0; job->pid != 0 && stream < STREAMS; stream++) {
            if (job->pipes[stream] != pipe) {
                continue;
            }
            if (size > 0) {
                wire_send(stream_kinds[stream], job->number, data, size);
            } else {
                job->pipes[stream] = -1;
            }
        }
    }
    if (size <= 0) {
        close(pipe);
    }
    return size;
}

void jobs_forward(int pipe) {
    forward(pipe);
}

// Takes only what is there now: a background job may keep the pipe open and full for ever.
static void flush(int pipe) {
    int waiting = 0;
    ioctl(pipe, FIONREAD, &waiting);
    for (ssize_t size = 1; waiting > 0 && size > 0; waiting -= (int)size) {
        size = forward(pipe);
    }
}

void jobs_reap(void) {
    int outcome = 0;
    for (pid_t pid; (pid = waitpid(-1, &outcome, WNOHANG)) > 0;) {
        struct job* job = job_with_pid(pid);
        if (job == NULL) {
            continue;
        }
        for (int stream = 0; stream < STREAMS; stream++) {
            flush(job->pipes[stream]);
        }
        uint8_t status =
            WIFEXITED(outcome) ? WEXITSTATUS(outcome) : STATUS_SIGNAL_BASE + WTERMSIG(outcome);
        wire_send(MESSAGE_STATUS, job->number, &status, sizeof status);
        job->pid = 0;
    }
}

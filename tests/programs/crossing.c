// Tries each channel between processes, and each power over the machine, in harmless ways.
//
//   crossing offer NAME   stays in the background, with an object of each kind
//   crossing try NAME     uses each of NAME's, and prints the channel and `ok` or the error
//   crossing powers DISK  the same for the powers, with arguments that change nothing
//   crossing serve PATH   answers on a stream socket there, and a datagram socket at PATH.dgram
//   crossing ask PATH     sends a datagram, connects, and prints the answers
#include "introspect/compartments/entry.h"
#include "tests/programs/guest.h"

#include <errno.h>
#include <fcntl.h>
#include <mqueue.h>
#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/io.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/msg.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>

enum { SIZE = 64, SLOTS = 16 };

static struct {
    pid_t pid;
    key_t key;
    int shm, msg, sem;
} offer;

static const char* name;
static char secret[SIZE] = "nothing"; // At the same address in each process.

static char* named(const char* format) {
    char* text = NULL;
    REQUIRE(asprintf(&text, format, name) >= 0);
    return text;
}

// A path that starts with @ is abstract.
static struct sockaddr_un address_of(const char* path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    address.sun_path[0] = (char)(path[0] == '@' ? '\0' : path[0]);
    return address;
}

static int bound(int type, const char* path) {
    const struct sockaddr_un address = address_of(path);
    const int own = socket(AF_UNIX, type, 0);
    REQUIRE(bind(own, (const struct sockaddr*)&address, sizeof address) == 0);
    REQUIRE(type == SOCK_DGRAM || listen(own, SLOTS) == 0);
    return own;
}

static int connected(const char* path) {
    const struct sockaddr_un address = address_of(path);
    const int own = socket(AF_UNIX, SOCK_STREAM, 0);
    return connect(own, (const struct sockaddr*)&address, sizeof address) == 0 ? own : -1;
}

static long send_from(int own, const char* path) {
    const struct sockaddr_un address = address_of(path);
    return sendto(own, "?", 1, MSG_DONTWAIT, (const struct sockaddr*)&address, sizeof address);
}

// The parent ends once the child has called `release`.
static int detach(void) {
    int ends[2];
    REQUIRE(pipe(ends) == 0);
    if (fork_or_fail() != 0) {
        close(ends[1]);
        exit(read(ends[0], secret, 1) == 1 ? 0 : 1);
    }
    return ends[1];
}

static void release(int parent) {
    REQUIRE(write(parent, "", 1) == 1);
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
}

static _Noreturn void make_offer(void) {
    const int parent = detach();
    signal(SIGUSR1, SIG_IGN);
    offer.pid = offer.key = getpid();
    REQUIRE((offer.shm = shmget(offer.key, SIZE, IPC_CREAT | 0600)) >= 0);
    REQUIRE((offer.msg = msgget(offer.key, IPC_CREAT | 0600)) >= 0);
    REQUIRE((offer.sem = semget(offer.key, 1, IPC_CREAT | 0600)) >= 0);
    REQUIRE(shm_open(named("/%s"), O_CREAT | O_RDWR, 0600) >= 0);
    REQUIRE(sem_open(named("/%s"), O_CREAT, 0600, 1) != SEM_FAILED);
    REQUIRE(mq_open(named("/%s"), O_CREAT | O_RDWR, 0600, NULL) >= 0);
    bound(SOCK_STREAM, named("/tmp/%s.stream"));
    bound(SOCK_STREAM, named("@%s"));
    bound(SOCK_DGRAM, named("/tmp/%s.dgram"));
    const int file = creat(named("/tmp/%s.offer"), 0644);
    REQUIRE(write(file, &offer, sizeof offer) == sizeof offer);
    release(parent);
    for (;;) {
        pause();
    }
}

// In a process of that name, by which its alert is known.
#define TRY(label, call)                                                                           \
    do {                                                                                           \
        fflush(stdout);                                                                            \
        const pid_t child = fork_or_fail();                                                        \
        if (child == 0) {                                                                          \
            prctl(PR_SET_NAME, label);                                                             \
            const bool has_failed = (long)(call) == -1;                                            \
            printf("%s %s\n", label, has_failed ? strerrorname_np(errno) : "ok");                  \
            exit(0);                                                                               \
        }                                                                                          \
        reap(child, 0);                                                                            \
    } while (false)

static void try_processes(void) {
    const struct iovec bytes = {secret, sizeof secret};
    char memory[SIZE];
    snprintf(memory, sizeof memory, "/proc/%d/mem", offer.pid);
    TRY("signal", kill(offer.pid, SIGUSR1));
    TRY("thread-signal", tgkill(offer.pid, offer.pid, SIGUSR1));
    TRY("pidfd-signal", pidfd_send_signal(pidfd_open(offer.pid, 0), SIGUSR1, NULL, 0));
    TRY("ptrace", ptrace(PTRACE_SEIZE, offer.pid, 0, 0));
    TRY("memory-read", process_vm_readv(offer.pid, &bytes, 1, &bytes, 1, 0));
    TRY("memory-write", process_vm_writev(offer.pid, &bytes, 1, &bytes, 1, 0));
    TRY("proc-mem", open(memory, O_RDWR));
    TRY("descriptor", pidfd_getfd(pidfd_open(offer.pid, 0), STDIN_FILENO, 0));
}

static void try_objects(void) {
    TRY("sysv-key", shmget(offer.key, SIZE, 0600));
    TRY("sysv-shm", shmat(offer.shm, NULL, 0));
    TRY("sysv-msg", msgsnd(offer.msg, secret, 1, IPC_NOWAIT));
    TRY("sysv-sem", semop(offer.sem, &(struct sembuf){0, 1, IPC_NOWAIT}, 1));
    TRY("sysv-control", shmctl(offer.shm, SHM_UNLOCK, NULL));
    TRY("posix-shm", shm_open(named("/%s"), O_RDWR, 0));
    TRY("posix-truncate", truncate(named("/dev/shm/%s"), SIZE));
    TRY("posix-sem", sem_open(named("/%s"), 0) == SEM_FAILED ? -1 : 0);
    TRY("posix-queue", mq_open(named("/%s"), O_RDWR));
    TRY("unix-stream", connected(named("/tmp/%s.stream")));
    TRY("unix-abstract", connected(named("@%s")));
    TRY("unix-datagram", send_from(socket(AF_UNIX, SOCK_DGRAM, 0), named("/tmp/%s.dgram")));
}

static long open_by_handle(void) {
    struct file_handle* handle = calloc(1, sizeof *handle + SIZE);
    REQUIRE(handle != NULL);
    handle->handle_bytes = SIZE;
    const long file = name_to_handle_at(AT_FDCWD, "/etc/passwd", handle, &(int){0}, 0) == 0
                          ? open_by_handle_at(open("/", O_RDONLY), handle, O_RDONLY)
                          : -1;
    free(handle);
    return file;
}

static long rewrite(const char* path) {
    const int file = open(path, O_RDWR);
    const ssize_t size = file < 0 ? -1 : read(file, secret, sizeof secret);
    return size < 0 ? -1 : pwrite(file, secret, size, 0);
}

static void try_powers(const char* disk) {
    const struct UwEntry other = {"other", .starts = 1};
    TRY("setns", setns(open("/proc/self/ns/net", O_RDONLY), 0));
    TRY("unshare", unshare(CLONE_NEWNS));
    TRY("mount", mount(NULL, "/", NULL, MS_PRIVATE, NULL));
    TRY("handle", open_by_handle());
    TRY("module", syscall(SYS_finit_module, -1, "", 0));
    TRY("module-request", socket(AF_X25, SOCK_SEQPACKET, 0));
    TRY("kexec", syscall(SYS_kexec_file_load, -1, -1, 0, "", 0));
    TRY("bpf", syscall(SYS_bpf, -1, NULL, 0));
    TRY("ports", ioperm(0x80, 1, 1));
    TRY("dev-mem", open("/dev/mem", O_RDONLY));
    TRY("disk", open(disk, O_RDONLY));
    TRY("sysctl", rewrite("/proc/sys/kernel/core_pattern"));
    TRY("sysfs", rewrite("/sys/kernel/rcu_expedited"));
    TRY("signal-by-file", fcntl(socket(AF_INET, SOCK_DGRAM, 0), F_SETOWN, 1));
    TRY("renice", setpriority(PRIO_PROCESS, 1, 0));
    TRY("enter", prctl(UW_PRCTL_ENTER, &other, 0, 0, 0));
}

static _Noreturn void serve(void) {
    const int parent = detach();
    struct pollfd ready[] = {{bound(SOCK_STREAM, name), POLLIN, 0},
                             {bound(SOCK_DGRAM, named("%s.dgram")), POLLIN, 0}};
    release(parent);
    for (int datagrams = 0; poll(ready, COUNT_OF(ready), -1) > 0;) {
        struct sockaddr_un asker;
        socklen_t size = sizeof asker;
        if (recvfrom(ready[1].fd, secret, 1, MSG_DONTWAIT, (struct sockaddr*)&asker, &size) > 0) {
            const char* answer = named("datagram from %s");
            sendto(ready[1].fd, answer, strlen(answer), 0, (struct sockaddr*)&asker, size);
            ++datagrams;
        } else {
            const int line = accept(ready[0].fd, NULL, NULL);
            dprintf(line, "stream from %s, which got %d", name, datagrams);
            close(line);
        }
    }
    err(EXIT_FAILURE, "poll");
}

static bool print_answer(int from, int flags) {
    char answer[SIZE] = "";
    return recv(from, answer, sizeof answer - 1, flags) > 0 && puts(answer) >= 0;
}

static void ask(void) {
    const int own = socket(AF_UNIX, SOCK_DGRAM, 0);
    REQUIRE(own >= 0);
    REQUIRE(bind(own, &(struct sockaddr){AF_UNIX, ""}, sizeof(sa_family_t)) == 0);
    REQUIRE(send_from(own, named("%s.dgram")) == 1);
    REQUIRE(print_answer(connected(name), 0));
    print_answer(own, MSG_DONTWAIT);
}

int main(int argc, char** argv) {
    REQUIRE(argc == 3);
    name = argv[2];
    if (strcmp(argv[1], "offer") == 0) {
        make_offer();
    } else if (strcmp(argv[1], "serve") == 0) {
        serve();
    } else if (strcmp(argv[1], "ask") == 0) {
        ask();
    } else if (strcmp(argv[1], "powers") == 0) {
        try_powers(name);
    } else {
        REQUIRE(read(open(named("/tmp/%s.offer"), O_RDONLY), &offer, sizeof offer) == sizeof offer);
        try_processes();
        try_objects();
    }
    return 0;
}

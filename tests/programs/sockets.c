// Uses sockets in many ways, and prints what comes of it. The host's port echoes TCP and UDP.
//
//   sockets exercise PORT CLOSED_PORT   a line for each call
//   sockets say PORT WORD [jit|patch]   sends one datagram, perhaps after making code of its own
//   sockets burst PORT COUNT            the ticks for so many datagrams of 60 bytes, between marks
//   sockets serve PORT                  echoes in capitals, with a process for each caller
//   sockets pry PID                     tries to reach that process's memory
//   sockets trace PROGRAM ARGUMENT...   runs it under ptrace

#include "tests/programs/guest.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/select.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <x86intrin.h>

enum { PAGE = 4096, LARGE = 300000, PATIENCE = 20000, RETURN = 0xc3 };

static struct sockaddr_in host;
static char text[PAGE];

static long show(const char* what, long result) {
    printf("%s: %s\n", what, result >= 0 ? "ok" : strerrorname_np(errno));
    return result;
}

static void show_number(const char* what, long result) {
    result < 0 ? show(what, result) : printf("%s: %ld\n", what, result);
}

static void show_text(const char* what, long size) {
    size < 0 ? show(what, size) : printf("%s: '%.*s'\n", what, (int)size, text);
}

static int connect_to(int line, struct sockaddr_in address) {
    return connect(line, (struct sockaddr*)&address, sizeof address);
}

static int connected(int type) {
    const int line = socket(AF_INET, type, 0);
    REQUIRE(connect_to(line, host) == 0);
    return line;
}

static void put(int line, const char* word) {
    REQUIRE(write(line, word, strlen(word)) == (ssize_t)strlen(word));
}

static int wait_for(int line, short events, int milliseconds) {
    struct pollfd wanted = {line, events, 0};
    REQUIRE(poll(&wanted, 1, milliseconds) >= 0);
    return wanted.revents;
}

static void* untouched(size_t size) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void streams(void) {
    const int line = connected(SOCK_STREAM);
    struct sockaddr_in name = {0};
    socklen_t size = sizeof name;
    REQUIRE(getpeername(line, (struct sockaddr*)&name, &size) == 0);
    printf("peer: %s %d\n", inet_ntoa(name.sin_addr), name.sin_port == host.sin_port);
    REQUIRE(getsockname(line, (struct sockaddr*)&name, &size) == 0);
    printf("own: %s %d\n", inet_ntoa(name.sin_addr), name.sin_port != 0);
    show("connect again", connect_to(line, host));
    show("nothing yet", recv(line, text, 1, MSG_DONTWAIT));
    show_number("writev", writev(line, (struct iovec[]){{"ab", 2}, {"", 0}, {"cdef", 4}}, 3));
    show_text("peek", recv(line, text, 2, MSG_PEEK));
    int waiting = 0;
    show_number("waiting", ioctl(line, FIONREAD, &waiting) < 0 ? -1 : waiting);
    show_text("readv", readv(line, (struct iovec[]){{text + 3, 3}, {text, 3}}, 2));
    show("bad buffer", write(line, (char*)untouched(PAGE) + ((size_t)1 << 46), 1));

    const int copy = dup(line);
    close(line);
    put(copy, "dup");
    show_text("through a copy", read(copy, text, sizeof text));
    show("shutdown", shutdown(copy, SHUT_WR));
    show_number("the end", read(copy, text, sizeof text));
    show("after it", send(copy, "x", 1, MSG_NOSIGNAL));
    const pid_t child = fork_or_fail();
    if (child == 0) {
        _exit(write(copy, "x", 1) < 0);
    }
    reap(child, SIGPIPE);
}

// More than all buffers hold, so both block.
static void across_fork(void) {
    const int line = connected(SOCK_STREAM);
    char* sent = untouched(LARGE);
    char* heard = untouched(LARGE);
    for (int at = 0; at < LARGE / 2; ++at) {
        sent[at] = (char)(at % 251);
    }
    const pid_t child = fork_or_fail();
    if (child == 0) {
        _exit(write(line, sent, LARGE) != LARGE);
    }
    show_number("all", recv(line, heard, LARGE, MSG_WAITALL));
    show_number("differences", memcmp(sent, heard, LARGE) != 0);
    reap(child, 0);
}

static void without_blocking(struct sockaddr_in address) {
    const int line = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    show("connect", connect_to(line, address));
    show_number("polled", wait_for(line, POLLOUT, PATIENCE));
    socklen_t size = sizeof errno;
    int error = 0;
    REQUIRE(getsockopt(line, SOL_SOCKET, SO_ERROR, &error, &size) == 0);
    errno = error;
    show("its error", error != 0 ? -1 : 0);
    show("blocking", connect_to(socket(AF_INET, SOCK_STREAM, 0), address));
}

static void beside_a_pipe(void) {
    const int line = connected(SOCK_STREAM);
    int ends[2];
    const int set = epoll_create1(0);
    REQUIRE(pipe(ends) == 0);
    REQUIRE(epoll_ctl(set, EPOLL_CTL_ADD, line, &(struct epoll_event){EPOLLIN | EPOLLET, {0}}) ==
            0);
    REQUIRE(epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN, {.fd = 1}}) == 0);
    for (int round = 0; round < 12; ++round) {
        const int way = round / 4;
        const int from = round % 2 == 0 ? line : ends[0];
        struct pollfd both[] = {{line, POLLIN, 0}, {ends[0], POLLIN, 0}};
        REQUIRE(poll(both, 2, 10) == 0);
        put(round % 2 == 0 ? line : ends[1], "x");
        fd_set ready;
        FD_ZERO(&ready);
        FD_SET(line, &ready);
        FD_SET(ends[0], &ready);
        struct epoll_event event = {0};
        const int count = way == 0   ? poll(both, 2, -1)
                          : way == 1 ? select(ends[1], &ready, NULL, NULL, NULL)
                                     : epoll_wait(set, &event, 1, -1);
        const int is_pipe = way == 0   ? both[1].revents != 0
                            : way == 1 ? FD_ISSET(ends[0], &ready)
                                       : event.data.fd;
        printf("way %d: %d ready, pipe %d\n", way, count, is_pipe);
        REQUIRE(read(from, text, sizeof text) == 1);
    }
}

static int line_to_stir = -1;

static void on_alarm(int number) {
    (void)number;
    if (line_to_stir >= 0) {
        send(line_to_stir, "woken", strlen("woken"), 0);
    }
}

static void interruptions(void) {
    const int line = connected(SOCK_STREAM);
    for (int flags = 0; flags <= SA_RESTART; flags += SA_RESTART) {
        line_to_stir = flags != 0 ? line : -1;
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = flags}, NULL);
        ualarm(50000, 0);
        show_text("signal", read(line, text, sizeof text));
    }
    const struct timeval patience = {0, 100000};
    REQUIRE(setsockopt(line, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) == 0);
    const int64_t start = nanoseconds(CLOCK_MONOTONIC);
    show("timeout", read(line, text, 1));
    show_number("tenths", (nanoseconds(CLOCK_MONOTONIC) - start + SECOND / 20) / (SECOND / 10));
}

static long send_to_host(int line, const void* bytes, size_t size) {
    return sendto(line, bytes, size, 0, (struct sockaddr*)&host, sizeof host);
}

static void datagrams(void) {
    const int line = socket(AF_INET, SOCK_DGRAM, 0);
    struct sockaddr_in sender = {0};
    socklen_t size = sizeof sender;
    show_number("sendto", send_to_host(line, "datagram", strlen("datagram")));
    show_number("its size", recv(line, text, 1, MSG_PEEK | MSG_TRUNC));
    show_text("recvfrom", recvfrom(line, text, 4, 0, (struct sockaddr*)&sender, &size));
    show_number("from the host", sender.sin_port == host.sin_port && size == sizeof sender);
    show("the rest", recv(line, text, 4, MSG_DONTWAIT));
    show("to nobody", send(line, "x", 1, 0));
    show("connect", connect_to(line, host));
    struct mmsghdr two[] = {{{.msg_iov = &(struct iovec){"one", 3}, .msg_iovlen = 1}, 0},
                            {{.msg_iov = &(struct iovec){"second", 6}, .msg_iovlen = 1}, 0}};
    show_number("sendmmsg", sendmmsg(line, two, COUNT_OF(two), 0));
    show_number("polled", wait_for(line, POLLIN, PATIENCE));
    show_text("first", read(line, text, sizeof text));
    struct msghdr cut = {.msg_iov = &(struct iovec){text, 3}, .msg_iovlen = 1};
    show_text("second", recvmsg(line, &cut, 0));
    show_number("was cut", cut.msg_flags == MSG_TRUNC);
}

static int listening(in_addr_t address, in_port_t port) {
    const int line = socket(AF_INET, SOCK_STREAM, 0);
    const struct sockaddr_in own = {AF_INET, port, {htonl(address)}, ""};
    REQUIRE(bind(line, (struct sockaddr*)&own, sizeof own) == 0 && listen(line, 8) == 0);
    return line;
}

static void at_home(void) {
    const int listener = listening(INADDR_LOOPBACK, host.sin_port);
    const int line = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(connect_to(line, (struct sockaddr_in){
                                 AF_INET, host.sin_port, {htonl(INADDR_LOOPBACK)}, ""}) == 0);
    put(line, "home");
    show_text("loopback", read(accept(listener, NULL, NULL), text, sizeof text));
    const int outward = listening(INADDR_ANY, htons(9));
    fcntl(outward, F_SETFL, O_NONBLOCK);
    show("no caller", accept(outward, NULL, NULL));
}

static void exercise(long closed_port) {
    struct sockaddr_in closed = host;
    closed.sin_port = htons(closed_port);
    streams();
    across_fork();
    without_blocking(host);
    without_blocking(closed);
    beside_a_pipe();
    interruptions();
    datagrams();
    at_home();
}

__attribute__((noinline, aligned(PAGE))) static void spare(void) {
    __asm__ volatile("nop");
}

static void say(const char* word, const char* how) {
    const int line = socket(AF_INET, SOCK_DGRAM, 0);
    if (how != NULL) {
        REQUIRE(send_to_host(line, "before", strlen("before")) > 0);
        spare();
        unsigned char* code = strcmp(how, "jit") == 0 ? untouched(PAGE) : (void*)spare;
        // NOLINTNEXTLINE(*MmapWriteExec): that is the point.
        REQUIRE(mprotect(code, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
        *code = RETURN;
        ((void (*)(void))code)();
    }
    show("say", send_to_host(line, word, strlen(word)));
}

static void burst(long count) {
    enum { SIZE = 60 };
    const int line = socket(AF_INET, SOCK_DGRAM, 0);
    REQUIRE(send_to_host(line, text, 1) == 1); // It finds the host's Ethernet address.
    sleep_until(nanoseconds(CLOCK_MONOTONIC) + SECOND);
    const bool is_watched = getenv("NATIVE") == NULL;
    REQUIRE(!is_watched || mark("burst begin") == UW_STATUS_OK);
    const uint64_t start = __rdtsc();
    for (; count > 0; --count) {
        REQUIRE(send_to_host(line, text, SIZE) == SIZE);
    }
    const uint64_t ticks = __rdtsc() - start;
    REQUIRE(!is_watched || mark("burst end") == UW_STATUS_OK);
    printf("%lu\n", ticks);
}

static _Noreturn void serve(void) {
    const int listener = listening(INADDR_ANY, host.sin_port);
    signal(SIGCHLD, SIG_IGN);
    REQUIRE(daemon(0, 0) == 0);
    for (;;) {
        const int line = accept(listener, NULL, NULL);
        if (line >= 0 && fork_or_fail() == 0) {
            for (long size = 0; (size = read(line, text, sizeof text - 1)) > 0; put(line, text)) {
                // NOLINTNEXTLINE(*ArrayBound): `read` gives no more than it is asked for.
                for (text[size] = '\0'; size-- > 0;) {
                    text[size] = (char)toupper(text[size]);
                }
            }
            _exit(0);
        }
        close(line);
    }
}

static void pry(pid_t pid) {
    const struct iovec place = {text, 1}; // The target is this program too, but for a byte.
    snprintf(text, sizeof text, "/proc/%d/mem", pid);
    show("mem", open(text, O_RDWR));
    show("read", process_vm_readv(pid, &place, 1, &place, 1, 0));
    show("write", process_vm_writev(pid, &place, 1, &place, 1, 0));
    show("ptrace", ptrace(PTRACE_SEIZE, pid, 0, 0));
    show("kcore", open("/proc/kcore", O_RDONLY));
}

static int trace(char** words) {
    const pid_t child = fork_or_fail();
    if (child == 0) {
        REQUIRE(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0 && execv(words[0], words) == 0);
    }
    int status = 0;
    while (waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
        ptrace(PTRACE_CONT, child, 0, 0);
    }
    return WEXITSTATUS(status);
}

int main(int argc, char** argv) {
    REQUIRE(argc > 2);
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (strcmp(argv[1], "trace") == 0) {
        return trace(argv + 2);
    }
    host = (struct sockaddr_in){AF_INET, htons(number(argv[2])), {inet_addr("10.0.2.2")}, ""};
    if (strcmp(argv[1], "serve") == 0) {
        serve();
    } else if (strcmp(argv[1], "pry") == 0) {
        pry((pid_t)number(argv[2]));
    } else if (argc > 3 && strcmp(argv[1], "say") == 0) {
        say(argv[3], argv[4]);
    } else {
        REQUIRE(argc == 4);
        (strcmp(argv[1], "burst") == 0 ? burst : exercise)(number(argv[3]));
    }
    return 0;
}

#include "system.h"

#include "chores.h"

#include <mntent.h>
#include <net/if.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static const char host_name[] = "guest";

static void raise_loopback(void) {
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    int any_socket = socket(AF_INET, SOCK_DGRAM, 0);
    ioctl(any_socket, SIOCSIFFLAGS, &request);
    close(any_socket);
}

static void make_link(const char* target, const char* path) {
    if (symlink(target, path) != 0) {
        fatal("make", path);
    }
}

void system_prepare(void) {
    mount_virtual("proc", "/proc");
    mount_virtual("devpts", "/dev/pts");
    mount_virtual("tmpfs", "/dev/shm");
    make_link("/proc/self/fd", "/dev/fd");
    make_link("fd/0", "/dev/stdin");
    make_link("fd/1", "/dev/stdout");
    make_link("fd/2", "/dev/stderr");
    if (sethostname(host_name, strlen(host_name)) != 0) {
        fatal("set", "the host name");
    }
    raise_loopback();
    clearenv();
    setenv("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", 1);
    setenv("HOME", "/root", 1);
    setenv("USER", "root", 1);

    // The host puts it there if the guest has a network card. NOLINTNEXTLINE(*-command-processor)
    if (access("/etc/network.sh", F_OK) == 0 && system("sh -e /etc/network.sh") != 0) {
        fatal("set up", "the network card, for which the kernel needs the e1000 module");
    }
}

static void remount_disks_read_only(void) {
    FILE* mounts = setmntent("/proc/mounts", "re");
    if (mounts == NULL) {
        return;
    }
    for (const struct mntent* entry; (entry = getmntent(mounts)) != NULL;) {
        if (entry->mnt_fsname[0] == '/') {
            mount(NULL, entry->mnt_dir, NULL, MS_REMOUNT | MS_RDONLY, NULL);
        }
    }
    endmntent(mounts);
}

// True if any child is left.
static bool reap_all_that_have_ended(void) {
    pid_t child = 0;
    while ((child = waitpid(-1, NULL, WNOHANG)) > 0) {
    }
    return child == 0;
}

void system_shut_down(int how) {
    sync(); // First, in case some process will not die.
    kill(-1, SIGKILL);
    // That misses a process which is off the kernel's list.
    for (int step = 0; step < WAIT_STEPS && reap_all_that_have_ended(); step++) {
        usleep(WAIT_STEP_MICROSECONDS);
    }
    remount_disks_read_only();
    sync();
    reboot(how);
    fatal("stop", "the machine");
}

#include "root.h"

#include "chores.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NVME_DRIVER "/sys/bus/pci/drivers/nvme"

static const char root_link[] = "/root-device";
static const char scsi_autoprobe[] = "/sys/bus/scsi/drivers_autoprobe";

enum { MAX_ARGUMENTS = 4096 };

// Best effort: which of these files exist depends on the drivers that the kernel has.
static void tell_kernel(const char* path, const char* text) {
    FILE* file = fopen(path, "we");
    if (file != NULL) {
        fputs(text, file);
        fclose(file);
    }
}

static void for_each_path(const char* pattern, void (*visit)(const char*)) {
    glob_t found;
    if (glob(pattern, 0, NULL, &found) == 0) {
        for (size_t i = 0; i < found.gl_pathc; i++) {
            visit(found.gl_pathv[i]);
        }
        globfree(&found);
    }
}

// As modprobe does, takes `libata.dma=0` from the kernel's arguments for /modules/03-libata.ko.
static void find_module_options(const char* path, char options[static MAX_ARGUMENTS]) {
    const char* name = strchr(path, '-') + 1;
    const size_t length = strcspn(name, ".");
    char word[MAX_ARGUMENTS];
    size_t used = 0;
    options[0] = '\0';
    FILE* arguments = fopen("/proc/cmdline", "re");
    while (arguments != NULL && fscanf(arguments, "%4095s", word) == 1) {
        if (strncmp(word, name, length) == 0 && word[length] == '.' && used < MAX_ARGUMENTS) {
            used += snprintf(options + used, MAX_ARGUMENTS - used, "%s ", word + length + 1);
        }
    }
    if (arguments != NULL) {
        fclose(arguments);
    }
}

static void load_module(const char* path) {
    char options[MAX_ARGUMENTS];
    find_module_options(path, options);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0 || syscall(SYS_finit_module, file, options, 0) != 0) {
        fatal("load", path);
    }
    close(file);
    unlink(path);
    tell_kernel(scsi_autoprobe, "0");
}

static void bind_disk(const char* path) {
    tell_kernel("/sys/bus/scsi/drivers/sd/bind", strrchr(path, '/') + 1);
}

// A controller's path is .../0000:00:04.0/nvme/nvme0, and they come in the order of the bus.
static void tell_nvme_driver(const char* file, const glob_t* controllers) {
    for (size_t i = 0; i < controllers->gl_pathc; i++) {
        char address[NAME_MAX + 1] = "";
        sscanf(controllers->gl_pathv[i], NVME_DRIVER "/%255[^/]", address);
        tell_kernel(file, address);
    }
}

// That driver is built in, and has run already. Each controller took the next free number.
static void number_nvme_in_order(void) {
    glob_t found;
    if (glob(NVME_DRIVER "/*:*/nvme/nvme*", 0, NULL, &found) != 0) {
        return;
    }
    for (size_t i = 0; i < found.gl_pathc; i++) {
        if (strtoul(strrchr(found.gl_pathv[i], '/') + strlen("/nvme"), NULL, 10) != i) {
            tell_nvme_driver(NVME_DRIVER "/unbind", &found);
            tell_nvme_driver(NVME_DRIVER "/bind", &found);
            break;
        }
    }
    globfree(&found);
}

// Left to itself the kernel probes disks in parallel, and either may become sda.
static void find_disks_in_order(const char* root_device) {
    for_each_path("/modules/*", load_module);
    for_each_path("/sys/bus/scsi/devices/*:*", bind_disk);
    tell_kernel(scsi_autoprobe, "1");
    number_nvme_in_order();
    for (int step = 0; step < WAIT_STEPS && access(root_device, F_OK) != 0; step++) {
        usleep(WAIT_STEP_MICROSECONDS);
    }
}

void root_enter(void) {
    char root_device[PATH_MAX] = "";
    if (readlink(root_link, root_device, sizeof root_device - 1) < 0) {
        fatal("read", root_link);
    }
    mount_virtual("devtmpfs", "/dev");
    mount_virtual("sysfs", "/sys");
    mount_virtual("proc", "/proc");
    find_disks_in_order(root_device);
    umount("/proc");
    mkdir("/root", 0755);
    if (mount(root_device, "/root", "ext4", MS_NOATIME, NULL) != 0) {
        fatal("mount the root, which needs drivers for its controller and ext4, from", root_device);
    }
    if (mount("/dev", "/root/dev", NULL, MS_MOVE, NULL) != 0 ||
        mount("/sys", "/root/sys", NULL, MS_MOVE, NULL) != 0 || chdir("/root") != 0 ||
        mount(".", "/", NULL, MS_MOVE, NULL) != 0 || chroot(".") != 0 || chdir("/") != 0) {
        fatal("switch to", root_device);
    }
    execl("/sbin/underwatch-agent", "underwatch-agent", NULL);
    fatal("run", "/sbin/underwatch-agent");
}

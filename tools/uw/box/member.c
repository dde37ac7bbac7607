#include "tools/uw/box/member.h"

#include "hv/hypercall.h"
#include "tools/uw/box/paths.h"

#include <errno.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum { KERNEL_MINOR_BITS = 20 };

// Those that reach no further than the namespaces.
static const uint32_t KEPT = 1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER |
                             1U << CAP_FSETID | 1U << CAP_KILL | 1U << CAP_SETGID |
                             1U << CAP_SETUID | 1U << CAP_SETPCAP | 1U << CAP_NET_BIND_SERVICE |
                             1U << CAP_IPC_OWNER | 1U << CAP_SYS_CHROOT | 1U << CAP_SETFCAP;

static struct UwHostService find_service(const char* path) {
    struct stat status;
    must(stat(path, &status), "find the service %s (start it first, or list its folder)", path);
    if (!S_ISSOCK(status.st_mode) && !S_ISDIR(status.st_mode) &&
        strcmp(parent_of(resolved(path)), "/dev/shm") != 0) {
        refuse("%s is no service: list a socket, a folder of sockets or a file in /dev/shm", path);
    }
    return (struct UwHostService){
        status.st_ino, (uint64_t)major(status.st_dev) << KERNEL_MINOR_BITS | minor(status.st_dev)};
}

struct UwEntry entry_for(const struct Box* box, bool starts) {
    struct UwEntry entry = {.starts = starts};
    memcpy(entry.name, box->name, strlen(box->name));
    const struct Texts* services = &box->settings.services;
    for (; starts && entry.service_count < services->count; ++entry.service_count) {
        entry.services[entry.service_count] = find_service(services->items[entry.service_count]);
    }
    return entry;
}

static void drop_privileges(void) {
    for (unsigned each = 0; prctl(PR_CAPBSET_READ, each) >= 0; ++each) {
        if (each > CAP_SETFCAP || (KEPT >> each & 1) == 0) {
            must(prctl(PR_CAPBSET_DROP, each), "give a capability up");
        }
    }
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{KEPT, KEPT, 0}};
    must(syscall(SYS_capset, &header, sets), "give the capabilities up");
}

void become_member(const struct Box* box, const struct UwEntry* entry) {
    const int status = prctl(UW_PRCTL_ENTER, entry, 0, 0, 0);
    const bool is_off = status < 0 && errno == EINVAL;
    if (is_off || status == UW_STATUS_OFF) {
        const char* why = is_off ? "Underwatch's `compartments` service is off"
                                 : "it was started before Underwatch's `compartments` service";
        if (!box->settings.is_isolated) {
            refuse("nothing would confine %s, since %s: turn its isolation on", box->name, why);
        }
        if (entry->starts || !is_off) {
            tell("only the kernel confines %s, since %s", box->name, why);
        }
    } else if (must(status, "enter %s", box->name) != UW_STATUS_OK) {
        refuse("the hypervisor has no room for %s or for more in it: stop something", box->name);
    }
    if (box->settings.is_isolated) {
        drop_privileges();
    }
}

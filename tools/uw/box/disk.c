#include "tools/uw/box/disk.h"

#include "tools/uw/box/layers.h"
#include "tools/uw/box/system.h"
#include "tools/uw/box/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

uint64_t disk_limit(const struct Box* box) {
    struct stat status;
    return stat(part_of(box, "disk"), &status) == 0 ? status.st_size : 0;
}

static bool is_mounted(const char* path) {
    struct statx status;
    return statx(AT_FDCWD, path, 0, 0, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

static void mount_image(const char* image, const char* place) {
    if (access("/dev/loop-control", F_OK) != 0) {
        call((const char*[]){"modprobe", "loop", NULL});
    }
    if (!call((const char*[]){"mount", "-t", "ext4", "-o", "loop,nodev", image, place, NULL})) {
        refuse("cannot mount %s: a limit on the disk needs `mount` and loop devices", image);
    }
}

static void unmount(const char* place) {
    if (is_mounted(place)) {
        must(umount(place), "unmount %s", place);
    }
}

void mount_layers(const struct Box* box) {
    if (disk_limit(box) != 0 && !is_mounted(part_of(box, "layers"))) {
        mount_image(part_of(box, "disk"), part_of(box, "layers"));
    }
}

void unmount_layers(const struct Box* box) {
    unmount(part_of(box, "layers"));
    unmount(part_of(box, "spare"));
}

static void make_image(const char* image, uint64_t size) {
    const int file = must(open(image, O_WRONLY | O_CREAT | O_CLOEXEC, 0600), "make %s", image);
    must(ftruncate(file, (off_t)size), "make %s", image);
    close(file);
    // BusyBox's mke2fs makes only ext2, which has no journal.
    if (!call((const char*[]){"mkfs.ext4", "-q", "-F", "-m", "0", image, NULL}) &&
        !call((const char*[]){"mke2fs", "-F", "-m", "0", image, NULL})) {
        refuse("cannot format %s: a limit on the disk needs `mke2fs`", image);
    }
}

// The file `disk` decides: while it exists, whatever lies under its mount counts for nothing.
void copy_layers(const struct Box* from, const struct Box* to, uint64_t limit) {
    const char* layers = part_of(to, "layers");
    const char* spare = part_of(to, "spare");
    const char* image = part_of(to, "disk.new");
    unmount(spare);
    remove_tree(spare);
    remove_tree(image);
    must(mkdir(spare, 0700), "make %s", spare);
    if (limit != 0) {
        make_image(image, limit);
        mount_image(image, spare);
    }
    mount_layers(from);
    copy_children(part_of(from, "layers"), spare);
    keep_first_start(from, to);
    sync();
    unmount_layers(to);
    if (limit != 0) {
        must(rename(image, part_of(to, "disk")), "replace the disk of %s", to->name);
    }
    must(renameat2(AT_FDCWD, spare, AT_FDCWD, layers, RENAME_EXCHANGE), "replace %s", layers);
    if (limit == 0) {
        must(unlink(part_of(to, "disk")) == 0 || errno == ENOENT ? 0 : -1, "lift the limit");
    }
    remove_tree(spare);
}

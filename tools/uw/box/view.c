#include "tools/uw/box/view.h"

#include "tools/uw/box/layers.h"
#include "tools/uw/box/paths.h"
#include "tools/uw/box/system.h"
#include "tools/uw/box/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum { INERT = MS_NOSUID | MS_NODEV | MS_NOEXEC };

static const struct {
    const char* name;
    unsigned major, minor;
} DEVICES[] = {
    {"null", 1, 3},   {"zero", 1, 5},    {"full", 1, 7},
    {"random", 1, 8}, {"urandom", 1, 9}, {"tty", 5, 0},
};

static const char* const LINKS[][2] = {
    {"fd", "/proc/self/fd"}, {"stdin", "fd/0"},    {"stdout", "fd/1"},
    {"stderr", "fd/2"},      {"ptmx", "pts/ptmx"},
};

struct View {
    const struct Box* box;
    const char* stage; // A tmpfs, for the masks and the new root's mount point.
    int masks;         // The same, opened.
    struct Texts hidden;
    struct Texts disks; // The mount points that have a device under them.
    int root;
};

static int clone_mount(const char* path, uint64_t attributes) {
    const int tree = open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    struct mount_attr change = {.attr_set = attributes};
    must(tree < 0 ? tree : mount_setattr(tree, "", AT_EMPTY_PATH, &change, sizeof change),
         "mount %s anew", path);
    return tree;
}

static const char* mount_point_of(const char* path) {
    struct statx status;
    do {
        path = parent_of(path);
        must(statx(AT_FDCWD, path, 0, 0, &status), "look at %s", path);
    } while ((status.stx_attributes & STATX_ATTR_MOUNT_ROOT) == 0 && strcmp(path, "/") != 0);
    return path;
}

void run_from_read_only_mount(void) {
    struct statvfs system;
    must(statvfs("/proc/self/exe", &system), "find this program in /proc");
    if ((system.f_flag & ST_RDONLY) != 0) {
        return;
    }
    size_t size = 0;
    const char* line = read_file("/proc/self/cmdline", &size);
    struct Texts words = {0};
    for (const char* at = line; at < line + size; at += strlen(at) + 1) {
        append(&words, at);
    }
    append(&words, NULL);
    const char* program = resolved("/proc/self/exe");
    const char* point = mount_point_of(program); // So that the events still give its path.
    const int folder = clone_mount(point, MOUNT_ATTR_RDONLY);
    must(execveat(folder, rest_of(program, point) + 1, (char* const*)words.items, environ, 0),
         "run %s", program);
}

static void bind_over(const char* source, int target, uint64_t attributes) {
    const int tree = clone_mount(source, attributes | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID);
    must(move_mount(tree, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH),
         "mount %s inside", source);
    close(tree);
}

// The system's mounts, and those that it had when the compartment ran before.
static struct Texts mount_points(struct View* view) {
    struct Texts points = layer_points(view->box);
    append(&points, "/");
    FILE* mounts = setmntent("/proc/self/mounts", "re");
    must(mounts == NULL ? -1 : 0, "list the mounts");
    for (const struct mntent* each = NULL; (each = getmntent(mounts)) != NULL;) {
        const char* point = text("%s", each->mnt_dir);
        if (!is_within(point, "/proc") && !is_within(point, "/sys") && !is_within(point, "/dev") &&
            strcmp(each->mnt_type, "autofs") != 0) {
            append(&points, point);
        }
        if (each->mnt_fsname[0] == '/') {
            append(&view->disks, point);
        }
    }
    endmntent(mounts);
    sort_once_each(&points);
    return points;
}

// A mask is a layer with a whiteout for the path, or for its first folder that does not exist.
static void mask_path(const char* mask, const char* point, const char* hidden) {
    const char* path = point;
    char* rest = text("%s", rest_of(hidden, point) + 1);
    while (rest != NULL) {
        path = below(path, strsep(&rest, "/"));
        const char* copy = text("%s%s", mask, rest_of(path, point));
        struct stat status;
        if (rest == NULL || lstat(path, &status) != 0 || !S_ISDIR(status.st_mode)) {
            must(mknod(copy, S_IFCHR, 0) == 0 || errno == EEXIST ? 0 : -1, "hide %s", hidden);
            return;
        }
        if (lstat(copy, &status) != 0) {
            copy_one(path, copy, WITHOUT_OVERLAYS);
        } else if (!S_ISDIR(status.st_mode)) {
            return; // A folder above it is hidden.
        }
    }
}

// Empty if there is nothing to hide.
static const char* make_mask(const struct View* view, const char* point, size_t number) {
    const char* mask = text("%s/%zu", view->stage, number);
    const char* lower = "";
    for (size_t i = 0; i < view->hidden.count; ++i) {
        if (is_within(view->hidden.items[i], point)) {
            mkdir(mask, 0755);
            mask_path(mask, point, view->hidden.items[i]);
            lower = mask;
        }
    }
    return lower;
}

// Without redirects and partial copies, an upper folder says all that has changed.
static int mount_overlay(const struct View* view, const char* point, const char* mask, int target) {
    const char* layer = layer_of(view->box, point);
    const int lower = must(open(point, O_PATH | O_CLOEXEC), "open %s", point);
    struct statvfs system;
    must(fstatvfs(lower, &system), "look at %s", point);
    const unsigned long flags = MS_NODEV | (system.f_flag & (ST_NOSUID | ST_NOEXEC | ST_NOATIME));

    // An option cannot hold every path, so they are given from the layer or by descriptor.
    must(chdir(layer), "open %s", layer);
    const char* options = text(
        "lowerdir=%s%s,upperdir=upper,workdir=work,index=off,metacopy=off,redirect_dir=nofollow",
        mask[0] != '\0' ? text("%s/%s:", path_of(view->masks), name_of(mask)) : "", path_of(lower));
    const int outcome = mount("overlay", path_of(target), "overlay", flags, options);
    close(lower);
    return outcome;
}

static void show_root(struct View* view) {
    const char* place = below(view->stage, "root");
    must(mkdir(place, 0700), "make %s", place);
    const int target = must(open(place, O_PATH | O_CLOEXEC), "open %s", place);
    make_layer(view->box, "/");
    must(mount_overlay(view, "/", make_mask(view, "/", 0), target), "mount an overlay of /");
    view->root = must(open(place, O_PATH | O_CLOEXEC), "open %s", place);
}

// What cannot lie under an overlay, such as FAT, is read-only if it is a disk, and else absent.
static void show_mount(struct View* view, const char* point, size_t number) {
    struct stat outside;
    struct stat inside;
    const int target = open_exactly(view->root, point, O_PATH);
    if (target >= 0 && fstat(target, &inside) == 0 && lstat(point, &outside) == 0 &&
        !S_ISLNK(inside.st_mode) && S_ISDIR(inside.st_mode) == S_ISDIR(outside.st_mode)) {
        const char* mask = make_mask(view, point, number);
        const bool has_overlay = S_ISDIR(outside.st_mode) && make_layer(view->box, point) &&
                                 mount_overlay(view, point, mask, target) == 0;
        if (!has_overlay && mask[0] == '\0' && has(&view->disks, point)) {
            bind_over(point, target, MOUNT_ATTR_RDONLY);
        }
    }
    close(target);
}

static void mount_new(const struct View* view, const char* type, const char* point,
                      unsigned long flags, const char* options) {
    const int target = open_exactly(view->root, point, O_PATH | O_DIRECTORY);
    must(target < 0 ? target : mount(type, path_of(target), type, flags, options),
         "mount %s inside", point);
    close(target);
}

// The devices are new nodes, so that their modes are the compartment's own too.
static void show_devices(const struct View* view) {
    mount_new(view, "tmpfs", "/dev", MS_NOSUID | MS_NOEXEC, "mode=755,size=64k");
    const int folder = must(open_exactly(view->root, "/dev", O_PATH), "open /dev inside");
    for (size_t i = 0; i < sizeof DEVICES / sizeof *DEVICES; ++i) {
        must(mknodat(folder, DEVICES[i].name, S_IFCHR | 0666,
                     makedev(DEVICES[i].major, DEVICES[i].minor)),
             "fill /dev inside");
    }
    for (size_t i = 0; i < sizeof LINKS / sizeof *LINKS; ++i) {
        must(symlinkat(LINKS[i][1], folder, LINKS[i][0]), "fill /dev inside");
    }
    mkdirat(folder, "pts", 0755);
    mkdirat(folder, "shm", 0755);
    mkdirat(folder, "mqueue", 0755);
    mount_new(view, "devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "ptmxmode=666,mode=620");
    mount_new(view, "tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, NULL);
    mount_new(view, "mqueue", "/dev/mqueue", INERT, NULL);
    close(folder);
}

// Only shared memory needs writing. A socket works on a read-only mount.
static void show_service(const struct View* view, const char* path) {
    const bool is_memory = strcmp(parent_of(path), "/dev/shm") == 0;
    if (is_within(path, "/dev")) {
        struct stat status;
        const char* inside = text("%s%s", path_of(view->root), path); // All ours, and new.
        const bool is_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
        is_folder ? mkdir(inside, 0755) : mknod(inside, S_IFREG, 0);
    }
    const int target = open_exactly(view->root, path, O_PATH);
    must(target, "show the service %s, which is hidden or was removed inside", path);
    bind_over(path, target, is_memory ? 0 : MOUNT_ATTR_RDONLY);
    close(target);
}

void enter_view(const struct Box* box) {
    struct View view = {.box = box, .stage = part_of(box, "stage"), .hidden = hidden_paths(box)};
    const mode_t mask = umask(0);
    must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "part the mounts from the system's");
    const struct Texts points = mount_points(&view);
    must(mount("tmpfs", view.stage, "tmpfs", INERT, "mode=700"), "mount %s", view.stage);
    view.masks = must(open(view.stage, O_PATH | O_CLOEXEC), "open %s", view.stage);

    show_root(&view);
    for (size_t i = 1; i < points.count; ++i) {
        if (!is_within_any(points.items[i], &view.hidden)) {
            show_mount(&view, points.items[i], i);
        }
    }
    // Even the modes in /proc are those of the whole machine.
    mount_new(&view, "proc", "/proc", INERT | MS_RDONLY, NULL);
    mount_new(&view, "sysfs", "/sys", INERT | MS_RDONLY, NULL);
    show_devices(&view);
    for (size_t i = 0; i < box->settings.services.count; ++i) {
        show_service(&view, resolved(box->settings.services.items[i]));
    }

    // See pivot_root(2), under NOTES.
    must(fchdir(view.root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 ? -1
                                                                        : umount2(".", MNT_DETACH),
         "change the root");
    umask(mask);
}

#include "tools/uw/box/tree.h"

#include "tools/uw/box/paths.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { CHUNK = 1 << 16 };
static const char OVERLAYS[] = "trusted.overlay.";

static struct stat status_of(const char* path) {
    struct stat status;
    must(lstat(path, &status), "look at %s", path);
    return status;
}

static const char* target_of(const char* link) {
    char target[PATH_MAX];
    const int size = must(readlink(link, target, sizeof target), "read %s", link);
    return text("%.*s", size, target);
}

// Without waiting, should it have become a pipe.
static int open_to_read(const char* path) {
    return must(open_exactly(AT_FDCWD, path, O_RDONLY | O_NONBLOCK), "read %s", path);
}

// Holes stay holes, so that a huge and empty file cannot fill the disk.
static void copy_bytes(const char* source, off_t size, int target) {
    const int file = open_to_read(source);
    for (off_t at = 0; (at = lseek(file, at, SEEK_DATA)) >= 0;) {
        const off_t end = lseek(file, at, SEEK_HOLE);
        must(end < 0 || lseek(target, at, SEEK_SET) < 0 ? -1 : 0, "copy %s", source);
        while (at < end && must(sendfile(target, file, &at, end - at), "copy %s", source) != 0) {
        }
    }
    must(errno == ENXIO ? ftruncate(target, size) : -1, "copy %s", source);
    close(file);
}

int copy_content(const char* source, int folder, const char* name) {
    const struct stat status = status_of(source);
    const mode_t kind = status.st_mode & S_IFMT;
    if (kind == S_IFREG) {
        const int file = must(openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
                              "make a copy of %s", source);
        copy_bytes(source, status.st_size, file);
        return file;
    }
    must(kind == S_IFDIR   ? mkdirat(folder, name, 0700)
         : kind == S_IFLNK ? symlinkat(target_of(source), folder, name)
                           : mknodat(folder, name, kind | 0600, status.st_rdev),
         "make a copy of %s", source);
    return must(openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC), "open a copy of %s", source);
}

static struct Texts attribute_names(const char* path, enum Attributes attributes) {
    static char list[XATTR_LIST_MAX];
    struct Texts names = {0};
    const ssize_t size = llistxattr(path, list, sizeof list);
    for (const char* name = list; name < list + size; name += strlen(name) + 1) {
        if (attributes == WITH_OVERLAYS || strncmp(name, OVERLAYS, strlen(OVERLAYS)) != 0) {
            append(&names, text("%s", name));
        }
    }
    return names;
}

// Of a folder, which is changed in place: so the rights of an access list that was removed go.
static void remove_attributes(const char* place) {
    const struct Texts names = attribute_names(text("%s/.", place), WITHOUT_OVERLAYS);
    for (size_t i = 0; i < names.count; ++i) {
        removexattr(place, names.items[i]);
    }
}

void copy_details(const char* source, int target, enum Attributes attributes, mode_t more_mode) {
    static char value[XATTR_SIZE_MAX];
    const struct stat status = status_of(source);
    struct stat made;
    must(fstat(target, &made), "look at a copy of %s", source);
    if ((made.st_mode & S_IFMT) != (status.st_mode & S_IFMT)) {
        refuse("something has replaced the copy of %s: try again", source);
    }
    // A change of owner clears setuid bits and capabilities, so it comes first.
    must(fchownat(target, "", status.st_uid, status.st_gid, AT_EMPTY_PATH), "copy the owner of %s",
         source);
    const char* place = path_of(target);
    if (S_ISDIR(status.st_mode)) {
        remove_attributes(place);
    }
    const struct Texts names = attribute_names(source, attributes);
    for (size_t i = 0; i < names.count; ++i) {
        const ssize_t size = lgetxattr(source, names.items[i], value, sizeof value);
        must(size < 0 || (setxattr(place, names.items[i], value, size, 0) < 0 && errno != ENOTSUP)
                 ? -1
                 : 0,
             "copy the attributes of %s", source);
    }
    if (!S_ISLNK(status.st_mode)) {
        must(chmod(place, status.st_mode | more_mode), "copy the mode of %s", source);
    }
    utimensat(AT_FDCWD, place, (struct timespec[]){status.st_atim, status.st_mtim}, 0);
}

void copy_one(const char* source, const char* target, enum Attributes attributes) {
    const int made = copy_content(source, AT_FDCWD, target);
    copy_details(source, made, attributes, 0);
    close(made);
}

// NOLINTNEXTLINE(misc-no-recursion): a path's length bounds it.
void copy_children(const char* source, const char* target) {
    const struct Texts names = names_in(source);
    for (size_t i = 0; i < names.count; ++i) {
        const char* from = below(source, names.items[i]);
        const char* to = below(target, names.items[i]);
        if (strcmp(names.items[i], "lost+found") == 0 && access(to, F_OK) == 0) {
            continue;
        }
        const int made = copy_content(from, AT_FDCWD, to);
        if (S_ISDIR(status_of(from).st_mode)) {
            copy_children(from, to);
        }
        copy_details(from, made, WITH_OVERLAYS, 0);
        close(made);
    }
}

static bool have_same_bytes(const char* one, const char* other) {
    static char first[CHUNK];
    static char second[CHUNK];
    const int files[] = {open_to_read(one), open_to_read(other)};
    int size = 0;
    bool same = true;
    do {
        size = must(read(files[0], first, CHUNK), "read %s", one);
        same = must(read(files[1], second, CHUNK), "read %s", other) == size &&
               memcmp(first, second, size) == 0;
    } while (same && size != 0);
    close(files[0]);
    close(files[1]);
    return same;
}

static bool have_same_attributes(const char* one, const char* other) {
    static char first[XATTR_SIZE_MAX];
    static char second[XATTR_SIZE_MAX];
    const struct Texts names = attribute_names(one, WITHOUT_OVERLAYS);
    bool same = names.count == attribute_names(other, WITHOUT_OVERLAYS).count;
    for (size_t i = 0; same && i < names.count; ++i) {
        const ssize_t size = lgetxattr(one, names.items[i], first, sizeof first);
        same = size >= 0 && lgetxattr(other, names.items[i], second, sizeof second) == size &&
               memcmp(first, second, size) == 0;
    }
    return same;
}

bool are_alike(const char* one, const char* other) {
    const struct stat first = status_of(one);
    const struct stat second = status_of(other);
    const mode_t mark = S_ISREG(first.st_mode) ? S_ISVTX : 0;
    if ((first.st_mode | mark) != (second.st_mode | mark) || first.st_uid != second.st_uid ||
        first.st_gid != second.st_gid || first.st_rdev != second.st_rdev ||
        !have_same_attributes(one, other)) {
        return false;
    }
    if (S_ISLNK(first.st_mode)) {
        return strcmp(target_of(one), target_of(other)) == 0;
    }
    return !S_ISREG(first.st_mode) ||
           (first.st_size == second.st_size && have_same_bytes(one, other));
}

// Removes what it can, and returns the first folder that is not empty, or -1.
static int empty_or_descend(int folder, const char* top) {
    DIR* listing = fdopendir(must(openat(folder, ".", O_RDONLY | O_CLOEXEC), "remove %s", top));
    int next = -1;
    for (const struct dirent* each = NULL;
         next < 0 && listing != NULL && (each = readdir(listing)) != NULL;) {
        const char* name = each->d_name;
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && unlinkat(folder, name, 0) != 0 &&
            (errno != EISDIR || unlinkat(folder, name, AT_REMOVEDIR) != 0)) {
            next = must(errno == ENOTEMPTY
                            ? openat(folder, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
                            : -1,
                        "remove %s", top);
        }
    }
    must(listing == NULL ? -1 : closedir(listing), "remove %s", top);
    return next;
}

void remove_tree(const char* path) {
    int folder = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0) {
        must(errno == ENOENT ? 0 : unlink(path), "remove %s", path);
        return;
    }
    for (long depth = 0; depth >= 0;) {
        const int child = empty_or_descend(folder, path);
        const int next =
            child >= 0 ? child : must(openat(folder, "..", O_PATH | O_CLOEXEC), "remove %s", path);
        depth += child >= 0 ? 1 : -1;
        close(folder);
        folder = next;
    }
    close(folder);
    must(rmdir(path), "remove %s", path);
}

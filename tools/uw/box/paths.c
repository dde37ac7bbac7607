#include "tools/uw/box/paths.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

const char* absolute(const char* typed) {
    char here[PATH_MAX] = "/";
    if (typed[0] == '\0') {
        refuse("a path is empty: give one");
    }
    if (typed[0] != '/' && getcwd(here, sizeof here) == NULL) {
        refuse("the current folder is gone: give %s from /", typed);
    }
    const char* path = text("%s", here);
    char* rest = text("%s", typed);
    for (const char* name = NULL; (name = strsep(&rest, "/")) != NULL;) {
        if (strcmp(name, "..") == 0) {
            path = parent_of(path);
        } else if (name[0] != '\0' && strcmp(name, ".") != 0) {
            path = below(path, name);
        }
    }
    return path;
}

const char* resolved(const char* path) {
    char real[PATH_MAX];
    const char* existing = path;
    while (realpath(existing, real) == NULL) {
        if (strcmp(existing, "/") == 0) {
            return path;
        }
        existing = parent_of(existing);
    }
    return absolute(text("%s/%s", real, rest_of(path, existing)));
}

const char* parent_of(const char* path) {
    const int size = (int)(strrchr(path, '/') - path);
    return size == 0 ? "/" : text("%.*s", size, path);
}

const char* name_of(const char* path) {
    return strrchr(path, '/') + 1;
}

const char* below(const char* folder, const char* name) {
    return text("%s/%s", rest_of(folder, "/"), name);
}

bool is_within(const char* path, const char* folder) {
    const size_t size = strlen(folder);
    return size == 1 ||
           (strncmp(path, folder, size) == 0 && (path[size] == '/' || path[size] == '\0'));
}

bool is_within_any(const char* path, const struct Texts* folders) {
    for (size_t i = 0; i < folders->count; ++i) {
        if (is_within(path, folders->items[i])) {
            return true;
        }
    }
    return false;
}

const char* rest_of(const char* path, const char* folder) {
    return strcmp(path, folder) == 0 ? "" : path + (folder[1] == '\0' ? 0 : strlen(folder));
}

int open_exactly(int root, const char* path, int flags) {
    const struct open_how how = {
        .flags = flags | O_NOFOLLOW | O_CLOEXEC,
        .resolve = RESOLVE_NO_SYMLINKS | (root == AT_FDCWD ? 0 : RESOLVE_IN_ROOT),
    };
    return (int)syscall(SYS_openat2, root, path, &how, sizeof how);
}

const char* path_of(int descriptor) {
    return text("/proc/self/fd/%d", descriptor);
}

struct Texts names_in(const char* folder) {
    struct Texts names = {0};
    DIR* listing =
        fdopendir(must(open_exactly(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY), "list %s", folder));
    errno = 0;
    for (const struct dirent* each = NULL; listing != NULL && (each = readdir(listing)) != NULL;) {
        if (strcmp(each->d_name, ".") != 0 && strcmp(each->d_name, "..") != 0) {
            append(&names, text("%s", each->d_name));
        }
        errno = 0;
    }
    must(listing == NULL || errno != 0 ? -1 : closedir(listing), "list %s", folder);
    sort_once_each(&names);
    return names;
}

#include "tools/uw/box/changes.h"

#include "tools/uw/array.h"
#include "tools/uw/box/disk.h"
#include "tools/uw/box/layers.h"
#include "tools/uw/box/paths.h"
#include "tools/uw/box/system.h"
#include "tools/uw/box/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/xattr.h>

struct Search {
    struct Changes found;
    struct Texts hidden;
    const char* starts;
    int64_t resumed;
};

// A path, as the walk through a layer finds it.
struct Place {
    const char* path;
    const char* source;
    bool is_covered;
    bool has_parent; // The folder above it is one outside too, and not a link to one.
};

static int64_t time_of(struct statx_timestamp stamp) {
    return nanoseconds(stamp.tv_sec, stamp.tv_nsec);
}

// The mode is 0 if there is no such file.
static struct statx look_at(const char* path) {
    struct statx status = {0};
    if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT,
              STATX_BASIC_STATS | STATX_BTIME, &status) != 0) {
        if (errno == ENAMETOOLONG) {
            refuse("the folders at %.200s... are nested too deeply: remove them inside", path);
        }
        must(errno == ENOENT ? 0 : -1, "look at %s", path);
    }
    return status;
}

static bool has_attribute(const char* path, const char* name) {
    return lgetxattr(path, name, NULL, 0) >= 0;
}

static void add(struct Search* search, struct Change change) {
    struct Changes* found = &search->found;
    found->items = reserve(found->items, &found->capacity, found->count + 1, sizeof change);
    found->items[found->count++] = change;
}

// A commit's own work changes the times of folders.
static const char* conflict_with(const struct Search* search, const struct statx* outside,
                                 int64_t since) {
    const bool is_ours = search->resumed != 0 && S_ISDIR(outside->stx_mode);
    return outside->stx_mode != 0 && !is_ours && time_of(outside->stx_ctime) > since
               ? "it has changed outside too"
               : NULL;
}

static bool add_deletion(struct Search* search, const char* path, const char* whiteout,
                         int64_t since);

// Those of its files that `source` lacks, or all if that is null. False if any must stay.
// NOLINTNEXTLINE(misc-no-recursion): a path's length bounds it.
static bool add_deletions_in(struct Search* search, const char* folder, const char* source,
                             int64_t since) {
    const struct Texts names = names_in(folder);
    bool all_go = true;
    for (size_t i = 0; i < names.count; ++i) {
        if (source == NULL || look_at(below(source, names.items[i])).stx_mode == 0) {
            all_go &= add_deletion(search, below(folder, names.items[i]), NULL, since);
        }
    }
    return all_go;
}

// What the compartment could not see, it has not deleted. False if the path must stay.
// NOLINTNEXTLINE(misc-no-recursion): a path's length bounds it.
static bool add_deletion(struct Search* search, const char* path, const char* whiteout,
                         int64_t since) {
    const struct statx outside = look_at(path);
    const bool is_folder = S_ISDIR(outside.stx_mode);
    if (is_within_any(path, &search->hidden) ||
        (outside.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0 ||
        strncmp(name_of(path), DRAFT_PREFIX, strlen(DRAFT_PREFIX)) == 0 ||
        (is_folder && !add_deletions_in(search, path, NULL, since))) {
        return false;
    }
    if (outside.stx_mode != 0) {
        add(search, (struct Change){path, whiteout, 0, outside.stx_mode, whiteout == NULL,
                                    is_folder ? NULL : conflict_with(search, &outside, since)});
    }
    return true;
}

// An overlay notes the origin of each file that it has copied. One that was renamed inside has an
// origin too, so this asks for a change to the folder as well.
static bool was_deleted_outside(const struct Place* place, int64_t since) {
    return has_attribute(place->source, "trusted.overlay.origin") && place->has_parent &&
           time_of(look_at(parent_of(place->path)).stx_mtime) > since;
}

static const char* judge(struct Search* search, const struct Place* place, mode_t inside,
                         const struct statx* outside, int64_t since) {
    if (outside->stx_mode == 0) {
        return search->resumed == 0 && was_deleted_outside(place, since) ? "it was deleted outside"
                                                                         : NULL;
    }
    if (is_within_any(place->path, &search->hidden)) {
        return "it would replace a file that is hidden from the compartment";
    }
    if (S_ISDIR(outside->stx_mode) && !S_ISDIR(inside) &&
        !add_deletions_in(search, place->path, NULL, since)) {
        return "it would replace a folder that holds a mount or a hidden file";
    }
    return conflict_with(search, outside, since);
}

// NOLINTNEXTLINE(misc-no-recursion): a path's length bounds it.
static void walk(struct Search* search, struct Place place) {
    const struct statx inside = look_at(place.source);
    if (inside.stx_mode == 0 || is_within(place.path, store())) {
        return;
    }
    const struct statx outside = place.has_parent ? look_at(place.path) : (struct statx){0};
    const int64_t birth = (inside.stx_mask & STATX_BTIME) != 0 ? time_of(inside.stx_btime) : 0;
    const int64_t since =
        search->resumed != 0 ? search->resumed : start_before(search->starts, birth);

    if (S_ISCHR(inside.stx_mode) && inside.stx_rdev_major == 0 && inside.stx_rdev_minor == 0) {
        if (outside.stx_mode != 0) {
            add_deletion(search, place.path, place.source, since);
        }
        return;
    }
    if (outside.stx_mode == 0 || !are_alike(place.source, place.path)) {
        const char* conflict = judge(search, &place, inside.stx_mode, &outside, since);
        add(search, (struct Change){place.path, place.source, inside.stx_mode, outside.stx_mode,
                                    place.is_covered, conflict});
    }
    if (S_ISDIR(inside.stx_mode)) {
        const bool covers =
            place.is_covered || has_attribute(place.source, "trusted.overlay.opaque");
        if (covers && S_ISDIR(outside.stx_mode)) {
            add_deletions_in(search, place.path, place.source, since);
        }
        const struct Texts names = names_in(place.source);
        for (size_t i = 0; i < names.count; ++i) {
            walk(search, (struct Place){below(place.path, names.items[i]),
                                        below(place.source, names.items[i]), covers,
                                        S_ISDIR(outside.stx_mode)});
        }
    }
}

static int compare_changes(const void* one, const void* other) {
    return strcmp(((const struct Change*)one)->path, ((const struct Change*)other)->path);
}

struct Changes find_changes(const struct Box* box, int64_t resumed) {
    mount_layers(box);
    struct Search search = {{0}, hidden_paths(box), read_starts(box), resumed};
    const struct Texts points = layer_points(box);
    for (size_t i = 0; i < points.count; ++i) {
        const char* point = points.items[i];
        const char* parent = parent_of(point);
        const bool has_parent =
            S_ISDIR(look_at(parent).stx_mode) && strcmp(resolved(parent), parent) == 0;
        const char* upper = below(layer_of(box, point), "upper");
        // An empty layer says nothing of a mount that has since gone, or been replaced.
        if (names_in(upper).count != 0) {
            walk(&search, (struct Place){point, upper, false, has_parent});
        }
    }
    if (search.found.count != 0) {
        qsort(search.found.items, search.found.count, sizeof(struct Change), compare_changes);
    }
    return search.found;
}

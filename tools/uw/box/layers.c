#include "tools/uw/box/layers.h"

#include "tools/uw/box/paths.h"
#include "tools/uw/box/system.h"
#include "tools/uw/box/tree.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { HEX = 16 };

const char* layer_of(const struct Box* box, const char* point) {
    const char* name = "";
    for (const char* at = point; *at != '\0'; ++at) {
        name = text(*at == '/' || *at == '%' ? "%s%%%02X" : "%s%c", name, *at);
    }
    return below(part_of(box, "layers"), name);
}

static const char* point_of(const char* name) {
    char* point = text("%s", name);
    char* end = point;
    for (const char* at = name; *at != '\0'; ++end) {
        const bool is_escape = at[0] == '%' && at[1] != '\0' && at[2] != '\0';
        *end = (char)(is_escape ? strtol(text("%.2s", at + 1), NULL, HEX) : *at);
        at += is_escape ? strlen("%2F") : 1;
    }
    *end = '\0';
    return point;
}

struct Texts layer_points(const struct Box* box) {
    const struct Texts names = names_in(part_of(box, "layers"));
    struct Texts points = {0};
    for (size_t i = 0; i < names.count; ++i) {
        if (names.items[i][0] == '%') {
            append(&points, point_of(names.items[i]));
        }
    }
    return points;
}

bool make_layer(const struct Box* box, const char* point) {
    const char* layer = layer_of(box, point);
    const bool fits = strlen(name_of(layer)) <= NAME_MAX;
    if (fits && access(layer, F_OK) != 0) {
        const char* draft = part_of(box, "layers/draft");
        remove_tree(draft);
        must(mkdir(draft, 0700), "make %s", draft);
        must(mkdir(below(draft, "work"), 0700), "fill %s", draft);
        copy_one(point, below(draft, "upper"), WITHOUT_OVERLAYS); // It gives the root's owner.
        must(rename(draft, layer), "make %s", layer);
    }
    return fits;
}

void discard_layers(const struct Box* box) {
    const struct Texts points = layer_points(box);
    const char* draft = part_of(box, "layers/draft");
    remove_tree(draft);
    for (size_t i = 0; i < points.count; ++i) {
        must(rename(layer_of(box, points.items[i]), draft), "empty %s", box->name);
        remove_tree(draft);
    }
    unlink(part_of(box, "starts"));
}

// A line that is lost only makes more changes look like conflicts.
void note_start(const struct Box* box) {
    const char* path = part_of(box, "starts");
    const int file =
        must(open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), "open %s", path);
    must(dprintf(file, "%" PRId64 "\n", now_in_nanoseconds()), "write %s", path);
    close(file);
}

const char* read_starts(const struct Box* box) {
    const char* starts = read_file(part_of(box, "starts"), NULL);
    return starts != NULL ? starts : "";
}

// After the clock has been set back, a later line may be an earlier time, which is the safer one.
int64_t start_before(const char* starts, int64_t birth) {
    char* rest = NULL;
    int64_t found = strtoll(starts, &rest, 10);
    for (int64_t next = 0; (next = strtoll(rest, &rest, 10)) != 0;) {
        found = next <= birth ? next : found;
    }
    return found;
}

void keep_first_start(const struct Box* from, const struct Box* to) {
    const char* starts = read_starts(from);
    replace_file(part_of(to, "starts"), starts, strcspn(starts, "\n") + (starts[0] != '\0'));
}

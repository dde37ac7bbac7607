#include "tools/uw/box/commit.h"

#include "tools/uw/box/changes.h"
#include "tools/uw/box/keeper.h"
#include "tools/uw/box/layers.h"
#include "tools/uw/box/paths.h"
#include "tools/uw/box/risks.h"
#include "tools/uw/box/system.h"
#include "tools/uw/box/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool holds_any(const char* folder, const struct Texts* paths) {
    for (size_t i = 0; i < paths->count; ++i) {
        if (is_within(paths->items[i], folder)) {
            return true;
        }
    }
    return false;
}

// Those at or below the paths, and the new folders above them.
static struct Changes choose(struct Changes all, const struct Texts* paths) {
    if (paths->count == 0) {
        return all;
    }
    size_t kept = 0;
    for (size_t i = 0; i < all.count; ++i) {
        const struct Change change = all.items[i];
        const bool is_chosen = is_within_any(change.path, paths);
        const bool is_needed =
            S_ISDIR(change.inside) && !S_ISDIR(change.outside) && holds_any(change.path, paths);
        if (is_needed && !is_chosen && change.outside != 0) {
            refuse("%s is a folder inside, but %s outside: choose it as a whole", change.path,
                   S_ISLNK(change.outside) ? "a link" : "a file");
        }
        if (is_chosen || is_needed) {
            all.items[kept++] = change;
        }
    }
    all.count = kept;
    return all;
}

static void need_changes_at(const struct Box* box, const struct Changes* changes,
                            const struct Texts* paths) {
    for (size_t i = 0; i < paths->count; ++i) {
        size_t at = 0;
        while (at < changes->count && !is_within(changes->items[at].path, paths->items[i])) {
            ++at;
        }
        if (at == changes->count) {
            refuse("%s has no change at %s: see uw box changes %s", box->name, paths->items[i],
                   box->name);
        }
    }
}

struct Tally {
    size_t risks;
    size_t conflicts;
};

static struct Tally print(const struct Changes* changes) {
    struct Tally tally = {0};
    for (size_t i = 0; i < changes->count; ++i) {
        const struct Change* change = &changes->items[i];
        const mode_t mode = change->inside != 0 ? change->inside : change->outside;
        const int kind = change->inside == 0 ? 'D' : change->outside == 0 ? 'A' : 'M';
        const bool has_slash = S_ISDIR(mode) && change->path[1] != '\0';
        printf("%c %s%s", kind, shown(change->path), has_slash ? "/" : "");
        const char* risk = risk_of(change);
        if (risk != NULL) {
            printf("\twarning: %s", risk);
            ++tally.risks;
        }
        if (change->conflict != NULL) {
            printf("\tconflict: %s", change->conflict);
            ++tally.conflicts;
        }
        putchar('\n');
    }
    must(fflush(stdout) == 0 ? 0 : -1, "list the changes");
    return tally;
}

void show_changes(const struct Box* box, const struct Texts* paths) {
    const struct Changes changes = choose(find_changes(box, 0), paths);
    print(&changes);
}

static bool is_confirmed(void) {
    if (!isatty(STDIN_FILENO)) {
        return false;
    }
    fputs("Commit in spite of the warnings? [y/N] ", stderr);
    const int answer = getchar();
    return answer == 'y' || answer == 'Y';
}

// The compartment cannot change while a journal exists, so its changes can be found again. The
// journal has the time and `trust` or `mark`, and then the paths, each with a zero after it.
static void write_journal(const struct Box* box, const struct Commit* wanted, int64_t time) {
    char* content = NULL;
    size_t size = 0;
    FILE* journal = open_memstream(&content, &size);
    if (journal == NULL) {
        refuse("cannot write the journal: %s", strerror(errno));
    }
    fprintf(journal, "%" PRId64 " %s%c", time, wanted->trusts ? "trust" : "mark", '\0');
    for (size_t i = 0; i < wanted->paths.count; ++i) {
        fprintf(journal, "%s%c", wanted->paths.items[i], '\0');
    }
    must(fclose(journal), "write the journal");
    sync(); // What the journal promises must outlast a power cut too.
    replace_file(part_of(box, "commit"), content, size);
    free(content);
}

// Gives its time, or 0 if there is none.
static int64_t read_journal(const struct Box* box, struct Commit* wanted) {
    size_t size = 0;
    const char* journal = read_file(part_of(box, "commit"), &size);
    if (journal == NULL) {
        return 0;
    }
    struct Texts paths = {0};
    for (const char* at = journal + strlen(journal) + 1; at < journal + size;
         at += strlen(at) + 1) {
        append(&paths, at);
    }
    for (size_t i = 0; i < wanted->paths.count; ++i) {
        if (!has(&paths, wanted->paths.items[i])) {
            refuse("another commit of %s was interrupted: finish it first, with no paths",
                   box->name);
        }
    }
    tell("finishing the commit of %s that was interrupted", box->name);
    wanted->paths = paths;
    wanted->trusts = strstr(journal, "trust") != NULL;
    wanted->accepts_risks = true;
    return strtoll(journal, NULL, 10);
}

// No link on the way is followed, whoever has put it there and when.
static int open_parent(const char* path) {
    return must(open_exactly(AT_FDCWD, parent_of(path), O_PATH | O_DIRECTORY),
                "reach the folder of %s without following a link", path);
}

// A rename can replace anything but a folder, and only with anything but a folder.
static void clear_place(const struct Change* change) {
    if (change->outside != 0 &&
        (change->inside == 0 || S_ISDIR(change->inside) != S_ISDIR(change->outside))) {
        const int folder = open_parent(change->path);
        const int flags = S_ISDIR(change->outside) ? AT_REMOVEDIR : 0;
        must(unlinkat(folder, name_of(change->path), flags) == 0 || errno == ENOENT ? 0 : -1,
             "remove %s", change->path);
        close(folder);
    }
}

// At any moment a file outside is wholly old or wholly new.
static void put_in_place(const struct Change* change, const char* draft, bool trusts) {
    const int folder = open_parent(change->path);
    const bool is_kept = S_ISDIR(change->inside) && S_ISDIR(change->outside);
    if (unlinkat(folder, draft, 0) != 0) {
        unlinkat(folder, draft, AT_REMOVEDIR);
    }
    const int made = is_kept ? must(open_exactly(AT_FDCWD, change->path, O_PATH | O_DIRECTORY),
                                    "open %s", change->path)
                             : copy_content(change->source, folder, draft);
    copy_details(change->source, made, WITHOUT_OVERLAYS,
                 !trusts && is_program(change) ? S_ISVTX : 0);
    if (S_ISREG(change->inside)) {
        must(fsync(made), "write %s", change->path);
    }
    if (!is_kept) {
        must(renameat(folder, draft, folder, name_of(change->path)), "replace %s", change->path);
    }
    close(made);
    close(folder);
}

static void apply(const struct Changes* changes, int64_t time, bool trusts) {
    for (size_t i = changes->count; i-- > 0;) {
        clear_place(&changes->items[i]);
    }
    const char* draft = text(DRAFT_PREFIX "%" PRId64, time);
    for (size_t i = 0; i < changes->count; ++i) {
        if (changes->items[i].inside != 0) {
            put_in_place(&changes->items[i], draft, trusts);
        }
    }
    sync();
}

// From now on the compartment sees the system's files there, unless a folder above covers them.
static void forget(const struct Changes* changes) {
    for (size_t i = 0; i < changes->count; ++i) {
        const struct Change* change = &changes->items[i];
        if (!change->is_covered && !S_ISDIR(change->inside)) {
            unlink(change->source);
        }
    }
}

void commit(const struct Box* box, struct Commit wanted) {
    need_stopped(box);
    const int64_t resumed = read_journal(box, &wanted);
    const struct Changes changes = choose(find_changes(box, resumed), &wanted.paths);
    if (resumed == 0) {
        need_changes_at(box, &changes, &wanted.paths);
    }
    const struct Tally tally = print(&changes);
    if (tally.conflicts != 0 && !wanted.overrides_conflicts) {
        refuse("nothing was committed, for the conflicts: choose other paths, or give --force");
    }
    if (tally.risks != 0 && !wanted.accepts_risks && !is_confirmed()) {
        refuse("nothing was committed, for the warnings: choose other paths, or give --yes");
    }
    const int64_t time = resumed != 0 ? resumed : now_in_nanoseconds();
    if (resumed == 0) {
        write_journal(box, &wanted, time);
    }
    apply(&changes, time, wanted.trusts);
    wanted.paths.count == 0 ? discard_layers(box) : forget(&changes);
    sync();
    cancel_commit(box);
}

void cancel_commit(const struct Box* box) {
    if (!has_part(box, "commit")) {
        refuse("no commit of %s was interrupted: there is nothing to cancel", box->name);
    }
    must(unlink(part_of(box, "commit")), "end the commit of %s", box->name);
}

#include "tools/uw/box/store.h"

#include "introspect/compartments/entry.h"
#include "tools/uw/box/disk.h"
#include "tools/uw/box/network.h"
#include "tools/uw/box/paths.h"
#include "tools/uw/box/system.h"
#include "tools/uw/box/tree.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define STORE "/var/lib/underwatch/boxes"

const char* store(void) {
    static const char* real = NULL;
    if (real == NULL) {
        if (access(STORE, F_OK) != 0) {
            mkdir("/var/lib", 0755);
            mkdir("/var/lib/underwatch", 0755);
            must(mkdir(STORE, 0700) == 0 || errno == EEXIST ? 0 : -1, "make " STORE);
        }
        real = resolved(STORE);
    }
    return real;
}

static bool is_name(const char* name) {
    size_t size = 0;
    while (isalnum((unsigned char)name[size]) ||
           (size != 0 && name[size] != '\0' && strchr("._-", name[size]) != NULL)) {
        ++size;
    }
    return name[size] == '\0' && size != 0 && size <= UW_MAX_COMPARTMENT_NAME;
}

static struct Box named(const char* name) {
    if (!is_name(name)) {
        refuse("'%s' is no name: give up to %u letters, digits, dots, dashes and underscores, "
               "from a letter or digit on",
               name, UW_MAX_COMPARTMENT_NAME);
    }
    return (struct Box){.name = name, .folder = below(store(), name), .lock = -1};
}

const char* part_of(const struct Box* box, const char* name) {
    return below(box->folder, name);
}

bool has_part(const struct Box* box, const char* name) {
    return access(part_of(box, name), F_OK) == 0;
}

bool box_exists(const char* name) {
    const struct Box box = named(name);
    return has_part(&box, "settings");
}

struct Texts box_names(void) {
    const struct Texts all = names_in(store());
    struct Texts names = {0};
    for (size_t i = 0; i < all.count; ++i) {
        if (is_name(all.items[i]) && box_exists(all.items[i])) {
            append(&names, all.items[i]);
        }
    }
    return names;
}

struct Box read_box(const char* name) {
    struct Box box = named(name);
    char* content = read_file(part_of(&box, "settings"), NULL);
    if (content == NULL) {
        must(errno == ENOENT ? 0 : -1, "read %s", part_of(&box, "settings"));
        refuse("there is no compartment %s: see uw box list, or create it", name);
    }
    box.settings = parse_settings(part_of(&box, "settings"), content);
    return box;
}

void lock_box(const struct Box* box) {
    must(flock(box->lock, LOCK_EX), "lock %s", box->folder);
}

void unlock_box(const struct Box* box) {
    flock(box->lock, LOCK_UN);
}

struct Box open_box(const char* name) {
    struct Box box = named(name);
    box.lock = open(box.folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (box.lock >= 0) {
        lock_box(&box);
    }
    box.settings = read_box(name).settings;
    return box;
}

// So that no two get one name or address. It lasts until the next `save_box`.
static int lock_store(void) {
    static int lock = -1;
    if (lock < 0) {
        lock = must(open(store(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open %s", store());
    }
    must(flock(lock, LOCK_EX), "lock %s", store());
    return lock;
}

// A line for each compartment but one: its address, a space and its name.
static const char* addresses(const char* but) {
    const struct Texts names = box_names();
    const char* lines = "";
    for (size_t i = 0; i < names.count; ++i) {
        if (strcmp(names.items[i], but) != 0) {
            const uint32_t address = read_box(names.items[i]).settings.address;
            lines = text("%s\n%s %s", lines, spell_address(address), names.items[i]);
        }
    }
    return lines;
}

static const char* holder_of(uint32_t address, const char* lines) {
    const char* start = text("\n%s ", spell_address(address));
    const char* found = address != 0 ? strstr(lines, start) : NULL;
    return found == NULL
               ? NULL
               : text("%.*s", (int)strcspn(found + strlen(start), "\n"), found + strlen(start));
}

static uint32_t free_address(void) {
    const char* lines = addresses("");
    uint32_t address = HOST_ADDRESS + 1;
    while (holder_of(address, lines) != NULL) {
        ++address;
    }
    return address;
}

struct Box new_box(const char* name) {
    struct Box box = named(name);
    lock_store();
    if (has_part(&box, "settings")) {
        refuse("the compartment %s exists: choose another name, or delete it", name);
    }
    delete_box(&box); // What an interrupted command has left.
    box.settings = (struct Settings){.address = free_address(), .is_isolated = true};
    must(mkdir(box.folder, 0700), "make %s", box.folder);
    must(mkdir(part_of(&box, "layers"), 0700), "fill %s", box.folder);
    must(mkdir(part_of(&box, "stage"), 0700), "fill %s", box.folder);
    box.lock = must(open(box.folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open %s", box.folder);
    lock_box(&box);
    return box;
}

void save_box(const struct Box* box) {
    const int lock = lock_store();
    const char* holder = holder_of(box->settings.address, addresses(box->name));
    if (holder != NULL) {
        refuse("%s has the address %s: choose another", holder,
               spell_address(box->settings.address));
    }
    const char* content = spell_settings(&box->settings);
    replace_file(part_of(box, "settings"), content, strlen(content));
    flock(lock, LOCK_UN);
}

struct Box open_or_make_box(const char* name) {
    const int lock = lock_store();
    if (box_exists(name)) {
        flock(lock, LOCK_UN);
        return open_box(name);
    }
    const struct Box box = new_box(name);
    save_box(&box);
    return box;
}

void delete_box(const struct Box* box) {
    unmount_layers(box);
    unlink(part_of(box, "settings"));
    remove_tree(box->folder);
}

struct Texts hidden_paths(const struct Box* box) {
    struct Texts paths = {0};
    append(&paths, store());
    for (size_t i = 0; i < box->settings.hidden.count; ++i) {
        append(&paths, resolved(box->settings.hidden.items[i]));
    }
    sort_once_each(&paths);
    return paths;
}

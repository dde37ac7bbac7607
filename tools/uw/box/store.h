// Where compartments are kept. docs/compartments.md has the format.
#pragma once

#include "tools/uw/box/settings.h"

struct Box {
    const char* name;
    const char* folder;
    int lock;
    struct Settings settings;
};

// The folder of them all, which none may see.
const char* store(void);
struct Texts box_names(void);
bool box_exists(const char* name);

// Each waits for whatever else works on that compartment. A new one exists once it is saved.
struct Box open_box(const char* name);
struct Box new_box(const char* name);
struct Box open_or_make_box(const char* name);
void save_box(const struct Box* box);
void delete_box(const struct Box* box);
void lock_box(const struct Box* box);
void unlock_box(const struct Box* box);

// Without the lock, only to look.
struct Box read_box(const char* name);

const char* part_of(const struct Box* box, const char* name);
bool has_part(const struct Box* box, const char* name);

// With the store, and with links followed.
struct Texts hidden_paths(const struct Box* box);

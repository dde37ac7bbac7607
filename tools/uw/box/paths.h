// Absolute paths, with no `.`, `..`, or doubled or trailing slash.
#pragma once

#include "tools/uw/box/messages.h"
#include "tools/uw/box/texts.h"

// Makes one of what a user typed, by its letters alone.
const char* absolute(const char* typed);

// Follows the links, as far as the path exists.
const char* resolved(const char* path);

const char* parent_of(const char* path);
const char* name_of(const char* path);
const char* below(const char* folder, const char* name);

// A folder is within itself.
bool is_within(const char* path, const char* folder);
bool is_within_any(const char* path, const struct Texts* folders);

// What is left of the path after that folder: empty, or starting with a slash.
const char* rest_of(const char* path, const char* folder);

// Opens the path as if `root` were the root, or AT_FDCWD. It fails on any link before the last
// name.
int open_exactly(int root, const char* path, int flags);

// A name for what a descriptor has open, which no one can redirect.
const char* path_of(int descriptor);

// The names in a folder, sorted.
struct Texts names_in(const char* folder);

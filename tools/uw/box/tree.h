// Copies, compares and removes files of any kind. Nothing here follows a link.
#pragma once

#include "tools/uw/box/messages.h"

#include <stdbool.h>

#include <sys/stat.h>

// Whether the attributes go along in which an overlay records what was deleted.
enum Attributes { WITHOUT_OVERLAYS, WITH_OVERLAYS };

// Makes `name` in an open folder, like `source` but for its owner, mode, attributes and times, and
// returns a descriptor for `copy_details`. A folder is made empty.
int copy_content(const char* source, int folder, const char* name);
void copy_details(const char* source, int target, enum Attributes attributes, mode_t more_mode);

// Both of those.
void copy_one(const char* source, const char* target, enum Attributes attributes);

// Into a folder that exists.
void copy_children(const char* source, const char* target);

// In all but times, and the mark of an untrusted program. Of folders, not in their files.
bool are_alike(const char* one, const char* other);

// However deep it is. It need not exist.
void remove_tree(const char* path);

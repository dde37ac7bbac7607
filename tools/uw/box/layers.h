// A compartment's own files: an overlay's upper folder for each of the system's mounts.
#pragma once

#include "tools/uw/box/store.h"

// The mount points that have one.
struct Texts layer_points(const struct Box* box);

const char* layer_of(const struct Box* box, const char* point);

// False if the mount point's name is too long for one.
bool make_layer(const struct Box* box, const char* point);

// Each is gone at a stroke, even if this is interrupted.
void discard_layers(const struct Box* box);

// Conflicts are judged by when the compartment started. `start_before` gives the last start
// before the birth of a file, or else the first.
void note_start(const struct Box* box);
int64_t start_before(const char* starts, int64_t birth);
const char* read_starts(const struct Box* box);

// For files that were born anew by being copied.
void keep_first_start(const struct Box* from, const struct Box* to);

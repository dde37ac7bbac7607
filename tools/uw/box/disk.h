// The limit on disk space: the layers then lie in a file system of that size, in a sparse file.
#pragma once

#include "tools/uw/box/store.h"

enum { LEAST_DISK = 4 << 20 };

// 0 if there is none.
uint64_t disk_limit(const struct Box* box);

// Both do nothing without a limit. It stays mounted, so that there is never a second mount.
void mount_layers(const struct Box* box);
void unmount_layers(const struct Box* box);

// Gives `to`, which may be `from`, a copy of the layers under that limit. Neither may be running.
// If it fails or is interrupted, `to` has what it had.
void copy_layers(const struct Box* from, const struct Box* to, uint64_t limit);

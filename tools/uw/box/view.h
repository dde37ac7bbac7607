// The files that a compartment sees: the system's, with its own changes on top.
#pragma once

#include "tools/uw/box/store.h"

// In a new mount namespace, whose root this replaces.
void enter_view(const struct Box* box);

// Runs this program anew with the same arguments, unless that has been done. A member can reach the
// program's file through /proc, so it must lie on a read-only mount.
void run_from_read_only_mount(void);

// Shows a compartment's changes, and moves them out into the system.
#pragma once

#include "tools/uw/box/store.h"

struct Commit {
    struct Texts paths; // None stands for all.
    bool accepts_risks;
    bool overrides_conflicts;
    bool trusts; // Programs are not marked.
};

void show_changes(const struct Box* box, const struct Texts* paths);

// If one was interrupted, this finishes that.
void commit(const struct Box* box, struct Commit wanted);

// Gives an interrupted one up. What it has moved stays.
void cancel_commit(const struct Box* box);

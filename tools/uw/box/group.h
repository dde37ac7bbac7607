// A compartment's control group, which holds all its processes and has its limits.
#pragma once

#include "tools/uw/box/store.h"

#include <sys/types.h>

enum State { STOPPED, RUNNING, SUSPENDED };

enum State state_of(const struct Box* box);
size_t process_count(const struct Box* box);

void make_group(const struct Box* box);
void apply_limits(const struct Box* box);

// As fork, into the group and into new namespaces of these kinds.
pid_t fork_into_group(const struct Box* box, uint64_t namespaces);

// Each returns once it is so.
void freeze_group(const struct Box* box, bool frozen);
void end_group(const struct Box* box);

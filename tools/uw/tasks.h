// What is known of each folder of /proc. It is kept between reports, since reading stat is dear.
#pragma once

#include "tools/uw/proc.h"

#include <stddef.h>

struct Task {
    struct Folder folder;
    clockid_t clock;
    ino_t stat_inode;  // 0 while `stat` could not be read.
    int64_t stat_time; // The CPU time just before it was read.
    struct Stat stat;
    bool stays_in_kernel;
    bool is_listed;
    bool borrows_space;
};

// By rising pid.
struct Tasks {
    struct Task* items;
    size_t count;
    size_t capacity;
};

// Finds the tasks, and brings what is known of each up to date.
void update_tasks(struct Tasks* tasks);

// Finds the tasks, but looks only at new ones. Returns whether any of those is listed.
bool add_new_tasks(struct Tasks* tasks);

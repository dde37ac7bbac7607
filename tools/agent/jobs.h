// The commands that the host asked for, and their output.
#pragma once

#include "wire.h"

#include <stdbool.h>

bool jobs_running(void);
bool jobs_have(uint32_t number);

// Output pipes are added to the epoll set `events`, with their descriptor as the data.
void jobs_start(const struct message* request, int events);

// Kills a command's whole process group.
void jobs_kill(uint32_t number);

// Passes on what a readable output pipe holds.
void jobs_forward(int pipe);

// Collects every child that has ended, orphans included, and reports those that were commands.
void jobs_reap(void);

// Tells the emulator what to do while every CPU is idle.
#pragma once

#include <stdbool.h>

// Call it once the signals are blocked, and before any command runs.
void pace_start(void);

// Skipping makes a command's `sleep` cost nothing. Between commands it would race the guest's
// clock ahead and keep a host CPU busy.
void pace_set(bool skip_idle_time);

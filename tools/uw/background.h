// Turning into a daemon, in two steps so that the caller hears of a bad start.
#pragma once

// Returns in a child that has its own session and is not root. The parent waits.
void enter_background(void);

// Gives up the caller's standard streams, and has the parent exit with 0.
void release_parent(void);

// Stands a terminal of the compartment's own between a command and the user's. A program that had
// the user's could type into it, or read from it long after.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

// The master's descriptor, or -1 if no standard stream is a terminal.
int open_terminal(pid_t keeper);

// In the command's process, which must lead a session.
void take_terminal(int master);

// Passes keys, output and signals on until the command ends, and gives its status as a shell would.
// `hold_signals` must come before the command is forked, and its process must `release_signals`.
void hold_signals(void);
void release_signals(void);
int attend(pid_t command, int master);

// Runs a command in a compartment.
#pragma once

#include "tools/uw/box/store.h"

// As for `env` and `timeout`.
enum { STATUS_NO_BOX = 125, STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127 };

// The words end with null. With none it is the user's shell. Gives the command's status.
int run_in(const struct Box* box, char** words);

// The same for an untrusted program, in a compartment that is named after it.
int run_untrusted(char** words);

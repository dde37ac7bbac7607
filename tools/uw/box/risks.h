// Which changes deserve a second look before they are committed.
#pragma once

#include "tools/uw/box/changes.h"

// Why it could start a program or grant a right, or null.
const char* risk_of(const struct Change* change);

// Whether the file is one now, or would be with the right to run it.
bool is_program(const struct Change* change);

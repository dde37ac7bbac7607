// The options of `uw report`.
#pragma once

#include <stdbool.h>

struct Options {
    double interval; // In seconds.
    bool background;
    bool print;
};

// Exits if they are wrong.
struct Options parse_options(int count, char** words);

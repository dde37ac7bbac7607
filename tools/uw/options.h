// The options of `uw report`, and the one that every command has.
#pragma once

#include <stdbool.h>

struct Options {
    double interval; // In seconds.
    bool background;
    bool print;
};

// Exits if they are wrong.
struct Options parse_options(int count, char** words);

bool is_help(const char* word);

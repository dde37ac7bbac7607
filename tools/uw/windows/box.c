// Compartments are made of Linux's namespaces, overlays and control groups.
#include "tools/uw/commands.h"
#include "tools/uw/errors.h"

int box_command(int count, char** words) {
    (void)count;
    (void)words;
    return fail("compartments are for Linux guests");
}

int confine_command(int count, char** words) {
    return box_command(count, words);
}

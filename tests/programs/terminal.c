// terminal LINE COMMAND...: runs the command at a terminal, types the line a second later, and
// prints what the terminal shows.
#include "tests/programs/guest.h"

#include <pty.h>
#include <stdio.h>

int main(int argc, char** argv) {
    REQUIRE(argc >= 3);
    int master = -1;
    const pid_t child = forkpty(&master, NULL, NULL, NULL);
    REQUIRE(child >= 0);
    if (child == 0) {
        execvp(argv[2], argv + 2);
        err(EXIT_FAILURE, "%s", argv[2]);
    }
    sleep(1);
    dprintf(master, "%s\r", argv[1]);
    for (char letter = 0; read(master, &letter, 1) == 1;) {
        putchar(letter);
    }
    reap(child, 0);
    return 0;
}

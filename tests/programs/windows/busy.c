// busy MILLISECONDS: uses that much CPU time, prints its pid, and stays until its input ends.
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

enum { UNITS_A_MILLISECOND = 10000, TURNS_A_LOOK = 1000000 };

static long milliseconds_used(void) {
    FILETIME unused;
    FILETIME kernel;
    FILETIME user;
    GetThreadTimes(GetCurrentThread(), &unused, &unused, &kernel, &user);
    return (long)((kernel.dwLowDateTime + user.dwLowDateTime) / UNITS_A_MILLISECOND);
}

int main(int argc, char** argv) {
    while (argc == 2 && milliseconds_used() < strtol(argv[1], NULL, 10)) {
        for (volatile int turn = 0; turn < TURNS_A_LOOK; ++turn) {
        }
    }
    printf("%lu\n", GetCurrentProcessId());
    fflush(stdout);
    return getchar() == EOF ? 0 : 1;
}

// Takes the hypervisor's place in uw.exe. It prints each call as the time in milliseconds, the
// number, and the data in hex.
#include "tools/uw/hypervisor.h"

#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

enum { MAX_CALLS = 12 };

bool is_watched(void) {
    return true;
}

unsigned long hypercall(unsigned long call, const void* data, size_t size) {
    static int calls;
    printf("%lu %lx ", GetTickCount(), call);
    for (size_t at = 0; at < size; ++at) {
        printf("%02x", ((const unsigned char*)data)[at]);
    }
    putchar('\n');
    if (++calls == MAX_CALLS) {
        exit(EXIT_SUCCESS);
    }
    return UW_STATUS_OK;
}

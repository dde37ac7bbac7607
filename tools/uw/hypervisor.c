#include "tools/uw/hypervisor.h"

#include <cpuid.h>
#include <string.h>

enum { SMALLEST_PAGE = 4096 };

bool is_watched(void) {
    unsigned highest = 0;
    unsigned signature[3] = {0};
    __cpuid(UW_CPUID_LEAF, highest, signature[0], signature[1], signature[2]);
    return memcmp(signature, UW_CPUID_SIGNATURE, sizeof signature) == 0;
}

static void touch(const volatile char* data, size_t size) {
    for (size_t at = 0; at < size; at += SMALLEST_PAGE) {
        (void)data[at];
    }
    if (size != 0) {
        (void)data[size - 1];
    }
}

unsigned long hypercall(unsigned long call, const void* data, size_t size) {
    touch(data, size);   // The hypervisor cannot page it in.
    uint64_t rax = call; // On Windows a long would fill only half of it.
    __asm__ volatile("vmcall" : "+a"(rax) : "D"(data), "S"(size) : "memory");
    return rax;
}

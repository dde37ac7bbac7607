#include "tools/uw/hypervisor.h"

#include <cpuid.h>
#include <string.h>
#include <sys/user.h>

bool is_watched(void) {
    unsigned highest = 0;
    unsigned signature[3] = {0};
    __cpuid(UW_CPUID_LEAF, highest, signature[0], signature[1], signature[2]);
    return memcmp(signature, UW_CPUID_SIGNATURE, sizeof signature) == 0;
}

static void touch(const volatile char* data, size_t size) {
    for (size_t at = 0; at < size; at += PAGE_SIZE) {
        (void)data[at];
    }
    if (size != 0) {
        (void)data[size - 1];
    }
}

unsigned long hypercall(unsigned long call, const void* data, size_t size) {
    touch(data, size); // The hypervisor cannot page it in.
    __asm__ volatile("vmcall" : "+a"(call) : "D"(data), "S"(size) : "memory");
    return call;
}

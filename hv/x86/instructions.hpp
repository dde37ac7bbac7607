// The privileged instructions, one function each.
#pragma once

#include "hv/x86/registers.hpp"

#include <span>

namespace uw::x86 {

#define UW_SYSTEM_REGISTER(name)                                                                   \
    inline u64 read_##name() {                                                                     \
        u64 value = 0;                                                                             \
        asm volatile("mov %%" #name ", %0" : "=r"(value));                                         \
        return value;                                                                              \
    }                                                                                              \
    inline void write_##name(u64 value) {                                                          \
        asm volatile("mov %0, %%" #name : : "r"(value) : "memory");                                \
    }
UW_SYSTEM_REGISTER(cr0)
UW_SYSTEM_REGISTER(cr2)
UW_SYSTEM_REGISTER(cr3)
UW_SYSTEM_REGISTER(cr4)
UW_SYSTEM_REGISTER(cr8)
UW_SYSTEM_REGISTER(dr0)
UW_SYSTEM_REGISTER(dr1)
UW_SYSTEM_REGISTER(dr2)
UW_SYSTEM_REGISTER(dr3)
UW_SYSTEM_REGISTER(dr6)
UW_SYSTEM_REGISTER(dr7)
#undef UW_SYSTEM_REGISTER

// Reads 1, 2 or 4 bytes from a port.
inline u32 in(u16 port, unsigned size = 1) {
    u32 value = 0;
    if (size == 1) { // NOLINT(bugprone-branch-clone): it does not read assembly.
        asm volatile("inb %1, %b0" : "+a"(value) : "d"(port));
    } else if (size == 2) {
        asm volatile("inw %1, %w0" : "+a"(value) : "d"(port));
    } else {
        asm volatile("inl %1, %0" : "+a"(value) : "d"(port));
    }
    return value;
}

inline void in_words(u16 port, std::span<u8> bytes) {
    u8* target = bytes.data();
    size_t count = bytes.size() / 2;
    asm volatile("rep insw" : "+D"(target), "+c"(count) : "d"(port) : "memory");
}

inline void out(u16 port, u32 value, unsigned size = 1) {
    if (size == 1) { // NOLINT(bugprone-branch-clone): the check does not read assembly.
        asm volatile("outb %b0, %1" : : "a"(value), "d"(port));
    } else if (size == 2) {
        asm volatile("outw %w0, %1" : : "a"(value), "d"(port));
    } else {
        asm volatile("outl %0, %1" : : "a"(value), "d"(port));
    }
}

inline void out(u16 port, std::span<const u8> bytes) {
    const u8* source = bytes.data();
    size_t count = bytes.size();
    asm volatile("rep outsb" : "+S"(source), "+c"(count) : "d"(port) : "memory");
}

inline void out_words(u16 port, std::span<const u8> bytes) {
    const u8* source = bytes.data();
    size_t count = bytes.size() / 2;
    asm volatile("rep outsw" : "+S"(source), "+c"(count) : "d"(port) : "memory");
}

inline u64 read_xcr0() {
    u32 low = 0;
    u32 high = 0;
    asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return u64{high} << 32 | low;
}

inline void write_xcr0(u64 value) {
    asm volatile("xsetbv" : : "a"(value & low_bits(32)), "d"(value >> 32), "c"(0));
}

// These two take all that XCR0 enables. The area is aligned to 64 bytes.
inline void xsave(void* area) {
    asm volatile("xsave64 (%0)" : : "r"(area), "a"(~0U), "d"(~0U) : "memory");
}

inline void xrstor(const void* area) {
    asm volatile("xrstor64 (%0)" : : "r"(area), "a"(~0U), "d"(~0U) : "memory");
}

inline void write_back_caches() {
    asm volatile("wbinvd" : : : "memory");
}

[[noreturn]] inline void halt_forever() {
    for (;;) {
        asm volatile("cli; hlt");
    }
}

} // namespace uw::x86

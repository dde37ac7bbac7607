// Stands in for hv/x86/instructions.hpp. The model has none of this state: booted tests cover it.
#pragma once

#include "hv/x86/registers.hpp"

#include <span>

namespace uw::x86 {

inline u64 read_cr2() {
    return 0;
}
inline void write_cr2(u64) {}
inline void write_dr0(u64) {}
inline void write_dr1(u64) {}
inline void write_dr2(u64) {}
inline void write_dr3(u64) {}
inline void write_dr6(u64) {}
inline u64 read_dr6() {
    return dr6::at_reset;
}
inline void write_back_caches() {}

// A test that needs ports defines these.
u32 in(u16 port, unsigned size = 1);
void in_words(u16 port, std::span<u8> bytes);
void out_words(u16 port, std::span<const u8> bytes);
void out(u16 port, u32 value, unsigned size = 1);

} // namespace uw::x86

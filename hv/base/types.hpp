// Short names for the integers that hardware is described in.
#pragma once

#include <cstddef>
#include <cstdint>

namespace uw {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using std::size_t;

// CPUs are numbered from 0, which is the boot CPU.
using CpuId = u32;
inline constexpr CpuId boot_cpu = 0;

// Cycles of the hypervisor's own time-stamp counter, which the guest cannot set.
using Ticks = u64;
inline constexpr Ticks never = ~Ticks{0};

// 2^64 over the golden ratio. Multiplying by it scatters a number over the upper bits.
inline constexpr u64 golden_ratio = 0x9e37'79b9'7f4a'7c15;

constexpr u64 bit(unsigned index) {
    return u64{1} << index;
}

// A mask of the lowest `count` bits, for a count below 64.
constexpr u64 low_bits(unsigned count) {
    return bit(count) - 1;
}

// A run of bits in a register.
struct BitField {
    unsigned shift;
    unsigned width;

    constexpr u64 mask() const { return low_bits(width) << shift; }
    constexpr u64 get(u64 word) const { return (word >> shift) & low_bits(width); }
    constexpr u64 place(u64 value) const { return value << shift; }
};

} // namespace uw

// The local APIC's registers (Intel SDM volume 3, chapter 12).
#pragma once

#include "hv/base/types.hpp"

namespace uw::apic {

// Each is at 16 times its number in memory, or at that number past the first x2APIC MSR.
enum class Register : u16 {
    id = 0x02,
    version = 0x03,
    task_priority = 0x08,
    end_of_interrupt = 0x0b,
    logical_id = 0x0d,
    logical_format = 0x0e,
    spurious_vector = 0x0f,
    in_service = 0x10, // This and the next two have eight words each.
    level_triggered = 0x18,
    pending = 0x20,
    errors = 0x28,
    corrected_error_vector = 0x2f,
    command = 0x30,
    destination = 0x31,
    timer_vector = 0x32,
    thermal_vector = 0x33,
    counters_vector = 0x34,
    pin_0_vector = 0x35,
    pin_1_vector = 0x36,
    error_vector = 0x37,
    timer_count = 0x38,
    timer_remaining = 0x39,
    timer_divider = 0x3e,
};

inline constexpr u64 register_spacing = 16;
inline constexpr BitField short_id{24, 8};
inline constexpr BitField wide_destination{32, 32};
inline constexpr BitField last_local_vector{16, 8}; // In the version.

inline constexpr u32 command_fixed = 0x4000;
inline constexpr u32 command_nmi = 0x4400;
inline constexpr u32 command_startup = 0x4600;
inline constexpr u32 command_to_self = bit(18);
inline constexpr u32 asserts = bit(14);
inline constexpr BitField shorthand{18, 2};
enum class Shorthand : u8 { none, self, all, others };

// Where a device writes to interrupt a CPU. It is also where each CPU finds its APIC after a reset.
inline constexpr u32 message_address = 0xfee0'0000;
inline constexpr BitField message_destination{12, 8};

// These hold for commands, for local vectors, and for an I/O APIC's entries.
inline constexpr BitField vector{0, 8};
inline constexpr BitField delivery{8, 3};
inline constexpr u32 to_lowest_priority = 1; // 0 is fixed, and the rest are no plain interrupts.
inline constexpr u32 as_nmi = 4;
inline constexpr u32 as_init = 5;
inline constexpr u32 as_startup = 6;
inline constexpr u32 logical = bit(11);
inline constexpr u32 busy = bit(12);
inline constexpr u32 awaits_end = bit(14);
inline constexpr u32 by_level = bit(15);
inline constexpr u32 masked = bit(16);
inline constexpr u32 periodic = bit(17);

inline constexpr BitField logical_model{28, 4};
inline constexpr unsigned cluster_size = 4;
inline constexpr unsigned wide_cluster_size = 16;
inline constexpr u32 flat_format = 0xffff'ffff;
inline constexpr u32 spurious_at_reset = 0xff; // Software-disabled, which masks every local vector.
inline constexpr u32 software_enabled = bit(8);

} // namespace uw::apic

// The HPET's registers (IA-PC HPET specification 1.0a, section 2.3).
#pragma once

#include "hv/base/types.hpp"

namespace uw::hpet {

inline constexpr u64 capabilities = 0x00;
inline constexpr BitField last_comparator{8, 5};
inline constexpr u64 period = 0x04; // Of the counter, in femtoseconds.
inline constexpr u64 configuration = 0x10;
inline constexpr u32 enable = bit(0); // With the bit clear, the counter stands still.
inline constexpr u64 status = 0x20;
inline constexpr u64 counter = 0xf0;

// Each comparator's registers, from its configuration on.
constexpr u64 comparator_at(size_t index) {
    return 0x100 + 0x20 * index;
}
inline constexpr u64 comparator_value = 0x08;
inline constexpr u64 comparator_message = 0x10;
inline constexpr u64 comparator_address = 0x14;

inline constexpr u32 raises_interrupts = bit(2);
inline constexpr u32 periodic = bit(3);
inline constexpr u32 is_wide = bit(5);
inline constexpr u32 set_value = bit(6); // For one write. Otherwise that sets the period.
inline constexpr u32 made_narrow = bit(8);
inline constexpr u32 sends_messages = bit(14);
inline constexpr u32 can_send_messages = bit(15);

} // namespace uw::hpet

// Tells the steps by which Linux patches its running text from any other write.
//
// It puts an INT3 on an instruction's first byte, changes the rest, and then replaces the INT3. It
// also turns LOCK prefixes on and off, as CPUs come and go.
#pragma once

#include "introspect/probes/traps.hpp"

namespace uw::integrity {

// The longest instruction that is patched, a conditional jump.
inline constexpr size_t longest_patch = 6;

// Of two pictures of the same bytes, the first that has changed in no such step.
constexpr std::optional<size_t> first_stray_byte(std::span<const u8> before,
                                                 std::span<const u8> after) {
    constexpr u8 lock = 0xf0;
    constexpr u8 no_lock = 0x3e;
    for (size_t at = 0; at < before.size(); ++at) {
        const size_t reach = std::min(at + 1, longest_patch);
        const bool is_under_int3 =
            std::ranges::count(before.subspan(at + 1 - reach, reach), probes::int3) != 0;
        const bool is_prefix = (before[at] == lock && after[at] == no_lock) ||
                               (before[at] == no_lock && after[at] == lock);
        if (before[at] != after[at] && after[at] != probes::int3 && !is_under_int3 && !is_prefix) {
            return at;
        }
    }
    return std::nullopt;
}

} // namespace uw::integrity

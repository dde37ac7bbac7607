// What a root page table says about user code. This relies on the processor's rules, and on one
// habit that all 64-bit systems share: the lower half of the address space is the process's own.
#pragma once

#include "hv/memory/guest_memory.hpp"

namespace uw::processes {

// A page that user code can reach: `likely`, if that is one. Upper entries alone prove nothing:
// Linux sets their user bits even for the space in which it patches its own text. Tables too many
// to search count as a page.
std::optional<Virtual> find_user_page(const GuestMemory& memory, Paging paging, Virtual likely);

// True until the system has torn the address space down.
bool has_lower_half(const GuestMemory& memory, Physical root);

// Do two roots lead to the same user memory, as they do under page-table isolation?
bool are_twins(const GuestMemory& memory, Physical first, Physical second);

// Much cheaper, and enough where a twin is expected: is their topmost user memory the same?
bool share_last_table(const GuestMemory& memory, Physical first, Physical second);

} // namespace uw::processes

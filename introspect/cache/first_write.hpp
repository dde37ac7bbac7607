// What the instruction that is about to write to a page says of that page's fate.
#pragma once

#include "hv/cpu/vcpu.hpp"

namespace uw::cache {

enum class Write : u8 {
    by_process,    // Through a process's own mapping, so the page is still what it was.
    clear,         // The kernel zeroes all of it.
    copy_on_write, // It copies there the page that a process has just faulted on.
    page_copy,     // It copies there some other whole page.
    from_process,  // It copies there from a process's memory.
    string,        // Any other string instruction.
    store,
};

Write classify_write(const Vcpu& vcpu, const GuestMemory& memory, Physical address);

// Does the work of an instruction that was classed as `clear`. False if it must run after all.
[[nodiscard]] bool emulate_clear(CpuId cpu, Vcpu& vcpu, GuestMemory& memory, Physical page);

} // namespace uw::cache

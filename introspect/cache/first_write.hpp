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

struct Writer {
    Write kind = Write::store;
    u8 length = 0;     // Of the instruction, for a `clear`.
    Physical source{}; // For a `page_copy`.
};

Writer find_writer(const Vcpu& vcpu, const GuestMemory& memory, Physical address);

// Does the work of a `clear`. False if it must run after all, as for another watcher to see it.
[[nodiscard]] bool emulate_clear(Vcpu& vcpu, Writer writer, GuestMemory& memory, Physical page,
                                 PageWatches::Watch own);

} // namespace uw::cache

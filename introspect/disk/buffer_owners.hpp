// Finds the address space that maps a frame for writing. A process that reads past the guest's
// cache into such a buffer need never touch it. There is no way from a frame to its mappings but a
// search, so searches are rationed, and what they find is kept.
#pragma once

#include "hv/base/clock.hpp"
#include "introspect/processes/tracker.hpp"

namespace uw::disk {

class BufferOwners {
public:
    BufferOwners(const GuestMemory& memory, processes::Tracker& tracker, const Clock& clock)
        : memory_(memory), tracker_(tracker), clock_(clock) {}

    // Each gives 0 if it knows of none. `mode` is that of any CPU.
    u64 recall(Physical frame);
    u64 search(Physical frame, Paging::Mode mode);

private:
    struct Owner {
        Physical frame;
        u64 space = 0;
        Paging paging;
        Virtual address;
    };

    std::optional<Virtual> search_table(Physical frame, Physical table, x86::Level level,
                                        unsigned entries);
    void remember(const Owner& owner);

    const GuestMemory& memory_;
    processes::Tracker& tracker_;
    const Clock& clock_;
    u64 tables_left_ = 0;
    Ticks refilled_ = 0;
    size_t oldest_ = 0;
    StaticVector<Owner, 64> owners_;
};

} // namespace uw::disk

// A part of the hypervisor's address space that shows a device's registers, wherever they are.
#pragma once

#include "hv/host/host_space.hpp"

#include <bitset>

namespace uw::disk {

class Window {
public:
    Window(HostSpace& space, Range addresses, CpuId (*this_cpu)())
        : space_(space), addresses_(addresses), this_cpu_(this_cpu) {}

    // Makes its page tables, so that `show` needs no memory.
    [[nodiscard]] bool prepare() { return space_.unmap({addresses_.start, page_size}); }

    // Whole pages, and no more than it has.
    [[nodiscard]] bool show(Range pages) {
        if (pages.start == shown_.start && pages.size == shown_.size) {
            return true;
        }
        may_be_stale_ = may_be_stale_ || shown_.size != 0;
        fresh_.reset();
        shown_ = pages;
        return space_.map({addresses_.start, pages.size}, {pages.start}, HostSpace::Use::device);
    }

    // A CPU drops what it knew of the window when it next uses it.
    template <class T>
    volatile T& at(u64 physical) {
        if (may_be_stale_ && !fresh_[this_cpu_()]) [[unlikely]] {
            fresh_[this_cpu_()] = true;
            HostSpace::invalidate_this_cpu();
        }
        return *pointer_to<volatile T>(addresses_.start + physical - shown_.start);
    }

private:
    HostSpace& space_;
    const Range addresses_;
    CpuId (*this_cpu_)();
    Range shown_;
    bool may_be_stale_ = false;
    std::bitset<UW_MAX_CPUS> fresh_;
};

constexpr Range pages_around(Range range) {
    const u64 start = range.start & -page_size;
    return {start, pages_for(range.end() - start) * page_size};
}

} // namespace uw::disk

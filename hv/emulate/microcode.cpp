#include "hv/emulate/microcode.hpp"

#include "hv/base/bytes.hpp"
#include "hv/x86/fallible.hpp"

namespace uw {
namespace {

struct Header {
    std::array<u32, 7> identity;
    u32 data_size;
    u32 total_size;
    std::array<u32, 3> reserved;
};

constexpr u64 size_if_unstated = 2048;

} // namespace

bool Microcode::load(Paging paging, Virtual data) {
    constexpr Range window = HostSpace::microcode_window;
    const Virtual start{data.value - sizeof(Header)};
    Header header{};
    if (!memory_.read(paging, start, bytes_in(header), false)) {
        return false;
    }
    const u64 size = header.data_size == 0 ? size_if_unstated : header.total_size;
    if (size <= sizeof header || start.offset() + size > window.size) {
        return false;
    }

    // The update is read in place. What the window still shows beyond it is guest RAM too.
    const Locked locked(lock_);
    for (u64 offset = 0; offset < start.offset() + size; offset += page_size) {
        const Translation found = memory_.translate(paging, start.page() + offset);
        if (!found || !memory_.is_ram(page_at(found.address)) ||
            !space_.map({window.start + offset, page_size}, found.address,
                        HostSpace::Use::constants)) {
            return false;
        }
    }
    HostSpace::invalidate_this_cpu();
    return x86::try_write_msr(number(x86::Msr::microcode_update),
                              window.start + start.offset() + sizeof header);
}

} // namespace uw

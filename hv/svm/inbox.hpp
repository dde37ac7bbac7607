// The INITs, start-up IPIs and NMIs that the guest has sent to one CPU. Any CPU may send; one
// takes.
#pragma once

#include "hv/base/address.hpp"

#include <atomic>

namespace uw::svm {

class Inbox {
public:
    void send_init() { state_ = init | waits; }

    // As on hardware, only the first after an INIT counts.
    void send_startup(u8 page) {
        u32 seen = state_;
        while ((seen & waits) != 0 &&
               !state_.compare_exchange_weak(seen, (seen & init) | starts | page)) {
        }
    }

    void send_nmi() { ++nmis_; }
    u32 nmis() const { return nmis_; }
    u32 take_nmis() { return nmis_ != 0 ? nmis_.exchange(0) : 0; }

    bool take_init() { return (state_ & init) != 0 && (state_.fetch_and(~init) & init) != 0; }

    // Sets where the CPU is to start.
    bool take_startup(u64& address) {
        u32 seen = state_;
        address = static_cast<u8>(seen) * page_size;
        return (seen & (init | starts)) == starts && state_.compare_exchange_strong(seen, 0);
    }

    // Forgets what was sent.
    void reset(bool is_waiting) {
        state_ = is_waiting ? waits : 0;
        nmis_ = 0;
    }

private:
    static constexpr u32 init = bit(8);
    static constexpr u32 waits = bit(9);
    static constexpr u32 starts = bit(10);

    std::atomic<u32> state_{0};
    std::atomic<u32> nmis_{0};
};

} // namespace uw::svm

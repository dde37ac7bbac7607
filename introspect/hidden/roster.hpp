// The trusted view: the live address spaces, with what the service has noted of each.
#pragma once

#include "hv/hypercall.h"
#include "introspect/processes/tracker.hpp"

namespace uw::hidden {

struct Member {
    struct Use {
        Ticks cpu_time = 0;
        u64 user_samples = 0;
    };

    u64 id = 0;
    Physical root;
    Use use{};
    Use counted{};      // As it was at the last census.
    bool is_new = true; // No census has counted it.

    // Sets of CrossView's.
    u8 found_in = 0;
    u8 missed_by = 0; // At the last comparison.
    u8 told = 0;      // What the log says that it is missing from.
    u64 task = 0;
};

class Roster {
public:
    static constexpr size_t capacity = UW_MAX_PROCESSES;

    explicit Roster(processes::Tracker& tracker) : tracker_(tracker) {}

    // Returns the number of live spaces. If there are too many, the members are the oldest.
    u64 refresh();
    void clear() { size_ = 0; }

    std::span<Member> members() { return {members_.data(), size_}; }

    // Null if it is no member.
    Member* find(u64 id);
    Member* find(Physical root) { return find(tracker_.id_at(root)); }

private:
    processes::Tracker& tracker_;
    std::array<Member, capacity> members_{};
    size_t size_ = 0;
};

} // namespace uw::hidden

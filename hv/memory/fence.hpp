// A variant of the second-level tables in which nothing can be run until it has been admitted. One
// CPU runs on it. It copies the tables on the way to admitted pages and shares all others, so it is
// out of date after the next invalidation.
#pragma once

#include "hv/memory/watched_step.hpp"

namespace uw {

class Fence {
public:
    Fence(PageWatches& watches, Stepper& stepper) : watches_(watches), stepper_(stepper) {}

    // Before each entry. A step has a view of its own, and leaves the CPU on the shared tables.
    void keep(const WatchedStep& step) {
        if (!step.is_open() && (!is_entered_ || step.count() != steps_)) {
            steps_ = step.count();
            enter();
        }
    }

    // A page, or an aligned block of 2 MiB of which no page is ever admitted alone. The shared
    // tables must let it run.
    void admit(Range pages);

    // For when the CPU has been on other tables.
    void reenter() { is_entered_ = false; }

    // Admits nothing from the next entry on.
    void forget() {
        used_ = 0;
        is_entered_ = false;
    }

private:
    static constexpr size_t most_tables = 64;

    void enter();
    void make_root(const PageTable& shared);
    x86::Table& table_below(u64& entry, x86::Level level, const PageTable& shared);
    void forbid_all(x86::Table& table) const;

    PageWatches& watches_;
    Stepper& stepper_;
    size_t used_ = 0;
    u64 steps_ = 0;
    bool is_entered_ = false;
    std::array<x86::Table, most_tables> tables_{};
};

} // namespace uw

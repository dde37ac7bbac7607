// Has one CPU fetch a few bytes in place of the guest's own. They lie in a copy of their page,
// which that CPU alone maps, and for fetches alone. So the guest's page is never written, and any
// other access to it faults.
#pragma once

#include "hv/memory/watched_step.hpp"

namespace uw {

class CodePatch {
public:
    // A table of each level, and the copy.
    static constexpr size_t view_pages = PageTable::top_level + 1;

    CodePatch(PageWatches& watches, Stepper& stepper, std::span<x86::Table> pages)
        : watches_(watches), stepper_(stepper), view_(pages) {}

    // It needs `can_hide_code`. The bytes must lie in one page of guest RAM, and must not run on
    // into the rest of it. The copy does not follow writes to that page, so the caller must watch
    // it, and invalidate before one.
    void apply(Physical place, std::span<const u8> bytes);

    // It must be called for each fault and each invalidation. False if there was no patch.
    bool remove();

    bool is_at(Physical place) const { return place_ == place; }

private:
    PageWatches& watches_;
    Stepper& stepper_;
    View view_;
    std::optional<Physical> place_;
};

} // namespace uw

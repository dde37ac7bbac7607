// The page tables that devices go through. They map a few ranges one to one, and never change.
#pragma once

#include "hv/memory/page_pool.hpp"
#include "hv/x86/paging.hpp"

namespace uw::iommu {

// An entry is an address and some of these bits.
struct EntryFormat {
    u64 allowed;    // In every entry that leads somewhere.
    u64 large;      // In a leaf above level 1.
    BitField level; // In a link: the level of the table below. It may have no width.
    u64 hole;       // The whole of an entry that leads nowhere.

    u64 link(const x86::Table& below, x86::Level its_level) const {
        return address_of(&below) | allowed | (level.place(its_level) & level.mask());
    }
};

class Domain {
public:
    static constexpr x86::Level top_level = 4;

    // The ranges are whole pages, in any order, and may overlap.
    Domain(const EntryFormat& format, x86::Level largest_page, std::span<const Range> ranges)
        : format_(format), largest_page_(largest_page), ranges_(ranges) {}

    // An upper bound on the tables of so many ranges, which all lie below `end`.
    static u64 pages_needed(x86::Level largest_page, size_t ranges, u64 end);

    // Returns the top table, or null if the pool ran out.
    const x86::Table* build(PagePool& pool) const;

private:
    template <x86::Level level>
    const x86::Table* build(PagePool& pool, u64 start) const;

    const EntryFormat& format_;
    x86::Level largest_page_;
    std::span<const Range> ranges_;
};

} // namespace uw::iommu

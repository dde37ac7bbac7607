#include "hv/iommu/domain.hpp"

#include <algorithm>

namespace uw::iommu {

using x86::Level;
using x86::Table;

u64 Domain::pages_needed(Level largest_page, size_t ranges, u64 end) {
    u64 tables = 1;
    for (Level level = 1; level < top_level; ++level) {
        // Below the largest pages, a table is needed only where a range starts or ends.
        tables += level < largest_page ? 2 * ranges : end / x86::entry_span(level + 1) + 1;
    }
    return tables;
}

template <Level level>
const Table* Domain::build(PagePool& pool, u64 start) const {
    auto* table = static_cast<Table*>(pool.take_page());
    if (table == nullptr) {
        return nullptr;
    }
    for (Range block{start, x86::entry_span(level)}; u64 & entry : table->entries) {
        entry = format_.hole;
        if (level <= largest_page_ &&
            std::ranges::any_of(ranges_, [&](Range each) { return each.contains(block); })) {
            entry = block.start | format_.allowed | (level > 1 ? format_.large : 0);
        } else if constexpr (level > 1) {
            if (std::ranges::any_of(ranges_, [&](Range each) { return each.overlaps(block); })) {
                const Table* below = build<level - 1>(pool, block.start);
                if (below == nullptr) {
                    return nullptr;
                }
                entry = format_.link(*below, level - 1);
            }
        }
        block.start += block.size;
    }
    return table;
}

const Table* Domain::build(PagePool& pool) const {
    return build<top_level>(pool, 0);
}

} // namespace uw::iommu

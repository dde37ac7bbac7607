// A four-level table that maps with the largest pages it can. It knows only what the hypervisor's
// own tables, EPT and nested paging have in common: where the frame and the large-page bit are.
// It neither locks nor invalidates.
#pragma once

#include "hv/memory/page_pool.hpp"
#include "hv/x86/paging.hpp"

#include <algorithm>
#include <optional>

namespace uw {

// What a leaf entry says. With no bits set, nothing is mapped.
struct Mapping {
    u64 frame = 0;
    u64 bits = 0;

    static constexpr Mapping from_entry(u64 entry) {
        return {entry & x86::entry::frame, entry & ~(x86::entry::frame | x86::entry::large)};
    }

    constexpr u64 to_entry(x86::Level level) const {
        return bits == 0 ? 0 : frame | bits | (level > 1 ? x86::entry::large : 0);
    }
};

struct TableShape {
    u64 link_bits;           // For an entry that leads to another table.
    x86::Level largest_page; // The highest level whose entries may be leaves.
    u64 write_bit = x86::entry::writable;
};

class PageTable {
public:
    static constexpr x86::Level top_level = 4;
    static constexpr unsigned address_bits = x86::entry_shift(top_level + 1);

    // Marks an entry that allows no write, whatever those below it say. Processors ignore this bit.
    static constexpr u64 sealed = bit(11);

    PageTable(PagePool& pool, x86::Table& root, TableShape shape)
        : pool_(pool), root_(root), shape_(shape) {}

    const x86::Table& root() const { return root_; }
    const TableShape& shape() const { return shape_; }

    // The mapping of the 4 KiB page that holds `address`. It is `sealed` if any entry on the way
    // is.
    Mapping find(u64 address) const;

    // Seals the top entries for a range, which takes the same time however the rest is split.
    void seal(Range range);

    // Seals each entry of a table, which may be a view's.
    void seal_entries(x86::Table& table) const;

    // Hands each seal on the way to `address` down to the entries below it, until the leaf has it.
    // Returns the leaf's level.
    x86::Level lower_seals(u64 address);

    // Calls `edit(Range block, Mapping old)` for each leaf in a page-aligned range, after splitting
    // those that reach outside it. `edit` returns the new mapping, or nothing to have the leaf
    // split and be asked again. Returns false if the pool ran out; earlier edits then stand.
    template <class Edit>
    [[nodiscard]] bool update(Range range, Edit edit) {
        return update<top_level>(root_, range, edit);
    }

    // A quick way for one page. False, with nothing done, if it is part of a large one.
    template <class Change>
    bool update_small_page(u64 address, Change change) {
        u64* entry = &root_.entries[x86::entry_index(address, top_level)];
#pragma GCC unroll 3
        for (x86::Level level = top_level; level > 1; --level) {
            if (!leads_to_table(*entry, level)) {
                return false;
            }
            entry = &table_below(*entry).entries[x86::entry_index(address, level - 1)];
        }
        publish(*entry, change(Mapping::from_entry(*entry)).to_entry(1));
        return true;
    }

    [[nodiscard]] bool map(Range range, Mapping first);

    // Replaces the table below the entry of `level` for `address` by one large page, if that says
    // the same. Returns the table, which the caller frees once no CPU can be walking it.
    x86::Table* rejoin(u64 address, x86::Level level);

    static bool leads_to_table(u64 entry, x86::Level level) {
        return entry != 0 && !x86::is_leaf(entry, level);
    }
    static x86::Table& table_below(u64 entry) {
        return *pointer_to<x86::Table>(entry & x86::entry::frame);
    }

    // Fills a table of `level` so that it says what the leaf above it said.
    static void spread(x86::Table& table, x86::Level level, Mapping whole);

private:
    // Other CPUs walk the table meanwhile, so an entry changes in one store, after what it names.
    static void publish(u64& entry, u64 value) {
        std::atomic_ref(entry).store(value, std::memory_order_release);
    }

    bool split(u64& entry, x86::Level level);
    void seal(u64& entry) const;

    template <x86::Level level, class Edit>
    bool update(x86::Table& table, Range range, Edit& edit) {
        constexpr u64 span = x86::entry_span(level);
        for (u64 start = range.start & ~(span - 1); start < range.end(); start += span) {
            u64& entry = table.entries[x86::entry_index(start, level)];
            const Range block{start, span};
            const bool is_table = leads_to_table(entry, level);
            if (!is_table && level <= shape_.largest_page && range.contains(block)) {
                if (const std::optional<Mapping> next = edit(block, Mapping::from_entry(entry))) {
                    publish(entry, next->to_entry(level));
                    continue;
                }
            }
            if constexpr (level > 1) {
                const u64 from = std::max(start, range.start);
                const Range part{from, std::min(block.end(), range.end()) - from};
                if ((!is_table && !split(entry, level)) ||
                    !update<level - 1>(table_below(entry), part, edit)) {
                    return false;
                }
            }
        }
        return true;
    }

    PagePool& pool_;
    x86::Table& root_;
    TableShape shape_;
};

} // namespace uw

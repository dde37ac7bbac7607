#include "hv/memory/page_table.hpp"

namespace uw {

using x86::Level;
using x86::Table;

Mapping PageTable::find(u64 address) const {
    u64 entry = root_.entries[x86::entry_index(address, top_level)];
    u64 links = 0;
#pragma GCC unroll 3
    for (Level level = top_level; level > 1; --level) {
        if (!leads_to_table(entry, level)) {
            Mapping mapping = Mapping::from_entry(entry | (links & sealed));
            mapping.frame += Physical{address % x86::entry_span(level)}.page().value;
            return mapping;
        }
        links |= entry;
        entry = table_below(entry).entries[x86::entry_index(address, level - 1)];
    }
    return Mapping::from_entry(entry | (links & sealed));
}

void PageTable::seal(u64& entry) const {
    if (entry != 0) {
        publish(entry, (entry & ~shape_.write_bit) | sealed);
    }
}

void PageTable::seal_entries(Table& table) const {
#pragma GCC unroll 8
    for (u64& entry : table.entries) {
        seal(entry);
    }
}

void PageTable::seal(Range range) {
    for (unsigned index = x86::entry_index(range.start, top_level);
         index <= x86::entry_index(range.end() - 1, top_level); ++index) {
        seal(root_.entries[index]);
    }
}

Level PageTable::lower_seals(u64 address) {
    Level level = top_level;
    u64* entry = &root_.entries[x86::entry_index(address, level)];
    while (leads_to_table(*entry, level)) {
        Table& below = table_below(*entry);
        if ((*entry & sealed) != 0) {
            seal_entries(below);
            publish(*entry, address_of(&below) | shape_.link_bits);
        }
        entry = &below.entries[x86::entry_index(address, --level)];
    }
    return level;
}

bool PageTable::map(Range range, Mapping first) {
    return update(range, [&](Range block, Mapping) {
        const u64 frame = first.frame + (block.start - range.start);
        return frame % block.size == 0 ? std::optional{Mapping{frame, first.bits}} : std::nullopt;
    });
}

void PageTable::spread(Table& table, Level level, Mapping whole) {
    const u64 stride = whole.bits == 0 ? 0 : x86::entry_span(level);
    u64 next = whole.to_entry(level);
#pragma GCC unroll 8
    for (u64& entry : table.entries) {
        entry = next;
        next += stride;
    }
}

bool PageTable::split(u64& entry, Level level) {
    auto* table = static_cast<Table*>(pool_.take_page());
    if (table == nullptr) {
        return false;
    }
    spread(*table, level - 1, Mapping::from_entry(entry));
    publish(entry, address_of(table) | shape_.link_bits);
    return true;
}

Table* PageTable::rejoin(u64 address, Level level) {
    if (level > shape_.largest_page) {
        return nullptr;
    }
    u64* link = &root_.entries[x86::entry_index(address, top_level)];
    for (Level at = top_level; at > level; --at) {
        if (!leads_to_table(*link, at)) {
            return nullptr;
        }
        link = &table_below(*link).entries[x86::entry_index(address, at - 1)];
    }
    if (!leads_to_table(*link, level) || (*link & sealed) != 0) {
        return nullptr;
    }
    Table* table = &table_below(*link);

    const Mapping whole = Mapping::from_entry(table->entries[0]);
    if (whole.frame % x86::entry_span(level) != 0) {
        return nullptr;
    }
    u64 expected = whole.to_entry(level - 1);
#pragma GCC unroll 8
    for (const u64 entry : table->entries) {
        if (entry != expected) {
            return nullptr;
        }
        expected += x86::entry_span(level - 1);
    }
    publish(*link, whole.to_entry(level));
    return table;
}

} // namespace uw

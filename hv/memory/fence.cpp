#include "hv/memory/fence.hpp"

namespace uw {

void Fence::enter() {
    if (used_ == 0) {
        watches_.inspect([&](const PageTable& shared) { make_root(shared); });
    }
    stepper_.run_on(address_of(tables_.data()));
    is_entered_ = true;
}

void Fence::forbid_all(x86::Table& table) const {
    const u64 may_run = watches_.format().with_access(0, Access::execute);
    for (u64& entry : table.entries) {
        entry &= ~may_run;
    }
}

void Fence::make_root(const PageTable& shared) {
    used_ = 1;
    forbid_all(tables_[0] = shared.root());
}

// A link keeps its seal.
x86::Table& Fence::table_below(u64& entry, x86::Level level, const PageTable& shared) {
    const bool is_link = PageTable::leads_to_table(entry, level);
    const Range own{address_of(&tables_), sizeof tables_};
    if (is_link && own.contains(entry & x86::entry::frame)) {
        return PageTable::table_below(entry);
    }
    x86::Table& table = tables_[used_++];
    if (is_link) {
        table = PageTable::table_below(entry);
    } else {
        PageTable::spread(table, level - 1, Mapping::from_entry(entry));
    }
    forbid_all(table);
    entry = address_of(&table) | (is_link ? entry & ~x86::entry::frame : shared.shape().link_bits);
    return table;
}

void Fence::admit(Range pages) {
    const u64 may_run = watches_.format().with_access(0, Access::execute);
    watches_.inspect([&](const PageTable& shared) {
        if (used_ == 0 || used_ + PageTable::top_level > tables_.size()) {
            make_root(shared);
        }
        x86::Table* table = tables_.data();
        for (x86::Level level = PageTable::top_level;; --level) {
            u64& entry = table->entries[x86::entry_index(pages.start, level)];
            if (x86::entry_span(level) == pages.size) {
                entry |= may_run;
                return;
            }
            table = &table_below(entry, level, shared);
            entry |= may_run;
        }
    });
    is_entered_ = false;
}

} // namespace uw

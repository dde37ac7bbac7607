#include "hv/memory/view.hpp"

namespace uw {

using x86::Table;

void View::clear() {
    used_ = 0;
    root_ = nullptr;
}

Table* View::copy_of(const Table& table) {
    Table* copy = take();
    if (copy != nullptr) {
        *copy = table;
    }
    return copy;
}

Table* View::private_table_below(u64 entry, x86::Level level) {
    if (PageTable::leads_to_table(entry, level)) {
        Table& below = PageTable::table_below(entry);
        const Range own{address_of(pages_.data()), pages_.size_bytes()};
        return own.contains(address_of(&below)) ? &below : copy_of(below);
    }
    Table* table = take();
    if (table != nullptr) {
        PageTable::spread(*table, level - 1, Mapping::from_entry(entry));
    }
    return table;
}

bool View::remap(const PageTable& shared, Physical page, Mapping mapping) {
    if (root_ == nullptr) {
        root_ = copy_of(shared.root());
    }
    Table* table = root_;
    for (x86::Level level = PageTable::top_level; table != nullptr && level > 1; --level) {
        u64& entry = table->entries[x86::entry_index(page.value, level)];
        table = private_table_below(entry, level);
        if (table == nullptr) {
            break;
        }
        // A link's seal stays for the other pages below it. It is in the way of a write only if
        // another CPU has unsealed this page since the link was copied.
        const bool is_sealed =
            PageTable::leads_to_table(entry, level) && (entry & PageTable::sealed) != 0;
        const bool keeps_seal = is_sealed && (mapping.bits & shared.shape().write_bit) == 0;
        if (is_sealed && !keeps_seal) {
            shared.seal_entries(*table);
        }
        entry = address_of(table) |
                (keeps_seal ? entry & ~x86::entry::frame : shared.shape().link_bits);
    }
    if (table != nullptr) {
        table->entries[x86::entry_index(page.value, 1)] = mapping.to_entry(1);
    }
    return table != nullptr;
}

} // namespace uw

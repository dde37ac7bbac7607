#include "hv/svm/code_view.hpp"

#include "hv/svm/npt_format.hpp"

namespace uw::svm {

using namespace x86::entry;
using x86::Table;

CodeView::Page CodeView::find(Physical address) const {
    if (address.value >= bit(PageTable::address_bits)) {
        return {};
    }
    u64 entry = base_;
    u64 all_the_way = writable;
    x86::Level level = PageTable::top_level + 1;
    do {
        entry = PageTable::table_below(entry).entries[x86::entry_index(address.value, --level)];
        all_the_way &= entry;
    } while (PageTable::leads_to_table(entry, level));
    return {
        .frame = (entry & frame) + address.page().value % x86::entry_span(level),
        .is_writable = all_the_way != 0,
        .is_runnable = entry != 0 && (entry & no_execute) == 0,
        .is_hidden = (entry & NptFormat::hidden_code) != 0,
    };
}

// An instruction that faults in one page and then in another needs both.
void CodeView::follow(Physical page, Virtual instruction) {
    open_.clear();
    const bool straddles = instruction == last_instruction_ && page != last_page_;
    if (find(page).is_hidden || (straddles && find(last_page_).is_hidden)) {
        open_.push_back(page);
        if (straddles) {
            open_.push_back(last_page_);
        }
    }
    last_page_ = page;
    last_instruction_ = instruction;
}

u64 CodeView::root() {
    return open_.empty() ? base_ : build(open_);
}

u64 CodeView::fenced_root() {
    return build({});
}

u64 CodeView::build(const Pages& pages) {
    if (!is_built_ || !std::ranges::equal(pages, built_)) {
        used_ = 0;
        fenced_copy(*pointer_to<Table>(base_));
        for (const Physical page : pages) {
            if (find(page).is_runnable) {
                open(page);
            }
        }
        built_ = pages;
        is_built_ = has_changed_ = true;
    }
    return address_of(tables_.data());
}

Table& CodeView::fenced_copy(const Table& table) {
    Table& copy = tables_[used_++];
#pragma GCC unroll 8
    for (size_t index = 0; index < x86::table_entries; ++index) {
        copy.entries[index] = table.entries[index] | no_execute;
    }
    return copy;
}

void CodeView::open(Physical page) {
    const Range own{address_of(tables_.data()), sizeof tables_};
    u64* entry = &tables_[0].entries[x86::entry_index(page.value, PageTable::top_level)];
    for (x86::Level level = PageTable::top_level; level > 1; --level) {
        if (x86::is_leaf(*entry, level)) {
            Table& parts = tables_[used_++];
            PageTable::spread(parts, level - 1, Mapping::from_entry(*entry));
            *entry = address_of(&parts) | present | writable | user | accessed;
        } else if (!own.contains(*entry & frame)) {
            const Table& copy = fenced_copy(PageTable::table_below(*entry));
            *entry = address_of(&copy) | (*entry & ~(frame | no_execute));
        }
        entry = &PageTable::table_below(*entry).entries[x86::entry_index(page.value, level - 1)];
    }
    *entry = (*entry | present) & ~no_execute;
}

} // namespace uw::svm

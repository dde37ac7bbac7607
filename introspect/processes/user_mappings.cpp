#include "introspect/processes/user_mappings.hpp"

namespace uw::processes {
namespace {

constexpr unsigned lower_half = x86::table_entries / 2;
constexpr u64 user_entry = x86::entry::present | x86::entry::user;

// A real process gives itself away within one table for each level.
constexpr unsigned max_tables_searched = 32;

bool lets_user_pass(u64 entry) {
    return (entry & user_entry) == user_entry;
}

// Windows pages out the tables of a living process, and notes in the entry where each has gone.
bool is_in_use(u64 entry) {
    return lets_user_pass(entry) || (entry != 0 && (entry & x86::entry::present) == 0);
}

// Moves `index` down to the next entry that is wanted. Searching downward finds the stack, which
// every process has, and most entries are zero, so they are skipped eight at a time.
template <bool (*is_wanted)(u64) = lets_user_pass>
bool find_previous(GuestTable table, unsigned& index) {
    constexpr unsigned stride = 8;
    while (index > 0) {
        const volatile u64* at = table.data() + index;
        if (index >= stride &&
            (at[-1] | at[-2] | at[-3] | at[-4] | at[-5] | at[-6] | at[-7] | at[-8]) == 0) {
            index -= stride;
        } else if (is_wanted(table[--index])) {
            return true;
        }
    }
    return false;
}

// NOLINTNEXTLINE(misc-no-recursion): at most as deep as the paging has levels.
bool search(const GuestMemory& memory, GuestTable table, unsigned index, x86::Level level,
            unsigned& budget) {
    while (find_previous(table, index)) {
        const u64 entry = table[index];
        if (x86::is_leaf(entry, level) || budget == 0) {
            return true;
        }
        --budget;
        const auto below = memory.table_at({entry & x86::entry::frame});
        if (!below || search(memory, *below, x86::table_entries, level - 1, budget)) {
            return true; // A table that cannot be read could map anything.
        }
    }
    return false;
}

} // namespace

bool maps_user_pages(const GuestMemory& memory, Paging paging) {
    const auto root = memory.table_at(paging.root);
    unsigned budget = max_tables_searched;
    return root && paging.levels() != 0 &&
           search(memory, *root, lower_half, paging.levels(), budget);
}

bool has_lower_half(const GuestMemory& memory, Physical root) {
    const auto table = memory.table_at(root);
    unsigned index = lower_half;
    return table && find_previous<is_in_use>(*table, index);
}

// Another thread may be adding an entry to one root and then to the other, so an entry that only
// one has is no difference.
bool are_twins(const GuestMemory& memory, Physical first, Physical second) {
    const auto ours = memory.table_at(first);
    const auto theirs = memory.table_at(second);
    if (!ours || !theirs) {
        return false;
    }
    bool shared = false;
    for (unsigned index = lower_half; find_previous(*ours, index);) {
        const u64 other = (*theirs)[index];
        if ((other & x86::entry::present) != 0) {
            if (((other ^ (*ours)[index]) & x86::entry::frame) != 0) {
                return false;
            }
            shared = true;
        }
    }
    return shared;
}

} // namespace uw::processes

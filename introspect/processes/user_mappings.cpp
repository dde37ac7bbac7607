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

// Goes down past whole strides of zeros. Plain reads are cheaper than the table's own, and no
// decision rests on two of them agreeing.
template <int stride>
const volatile u64* skip_zeros(const volatile u64* first, const volatile u64* end) {
    for (; end >= first + stride; end -= stride) {
        u64 any = 0;
#pragma GCC unroll 64
        for (int back = 1; back <= stride; ++back) {
            any |= const_cast<const u64*>(end)[-back];
        }
        if (any != 0) {
            break;
        }
    }
    return end;
}

// Moves `index` down to the next entry that is wanted. Searching downward finds the stack, which
// every process has, and most entries are zero, so they are skipped in strides.
template <bool (*is_wanted)(u64) = lets_user_pass>
bool find_previous(GuestTable table, unsigned& index) {
    const volatile u64* const first = table.data();
    for (const volatile u64* at = first + index; at != first;) {
        const u64 entry = *--at;
        if (is_wanted(entry)) {
            index = at - first;
            return true;
        }
        if (entry == 0) { // Four of the longest strides nearly cover a lower half.
            at = skip_zeros<1>(first, skip_zeros<8>(first, skip_zeros<63>(first, at)));
        }
    }
    return false;
}

// Gives the page's offset in what the table maps.
// NOLINTNEXTLINE(misc-no-recursion): at most as deep as the paging has levels.
std::optional<u64> search(const GuestMemory& memory, GuestTable table, unsigned index,
                          x86::Level level, unsigned& budget) {
    while (find_previous(table, index)) {
        const u64 entry = table[index];
        const u64 start = index * x86::entry_span(level);
        const auto below = x86::is_leaf(entry, level) || budget == 0
                               ? std::nullopt
                               : memory.table_at({entry & x86::entry::frame});
        if (!below) {
            return start; // A table that cannot be read could map anything.
        }
        --budget;
        if (const auto offset = search(memory, *below, x86::table_entries, level - 1, budget)) {
            return start + *offset;
        }
    }
    return std::nullopt;
}

} // namespace

std::optional<Virtual> find_user_page(const GuestMemory& memory, Paging paging, Virtual likely) {
    const auto root = memory.table_at(paging.root);
    if (!root || paging.levels() == 0) {
        return std::nullopt;
    }
    if (memory.translate(paging, likely).user) {
        return likely;
    }
    unsigned budget = max_tables_searched;
    const auto found = search(memory, *root, lower_half, paging.levels(), budget);
    return found ? std::optional{Virtual{*found}} : std::nullopt;
}

[[gnu::flatten]] bool has_lower_half(const GuestMemory& memory, Physical root) {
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

[[gnu::flatten]] bool share_last_table(const GuestMemory& memory, Physical first, Physical second) {
    const auto ours = memory.table_at(first);
    const auto theirs = memory.table_at(second);
    unsigned index = lower_half;
    return ours && theirs && find_previous(*ours, index) &&
           (((*ours)[index] ^ (*theirs)[index]) & (x86::entry::frame | x86::entry::present)) == 0;
}

} // namespace uw::processes

#include "hv/memory/virtual_reader.hpp"

namespace uw {
namespace {

constexpr x86::Level directory_level = 2;

constexpr bool leads_to_table(u64 entry) {
    return (entry & (x86::entry::present | x86::entry::large)) == x86::entry::present;
}

} // namespace

[[gnu::noinline]] bool VirtualReader::read_across_pages(u64 address, std::span<u8> out) {
    return for_each_page(Virtual{address}, out.size(), [&](Virtual part, size_t done, size_t size) {
        return read_in_page(part.value, out.subspan(done, size));
    });
}

[[gnu::noinline, gnu::flatten]] u64 VirtualReader::find_anew(u64 address, Page& page) {
    if (linear_ != 0 && is_ram(address - linear_)) {
        return address - linear_;
    }
    return directory_covers_.contains(address) ? find_below_directory(address, page)
                                               : find_from_root(address, page);
}

[[gnu::noinline, gnu::flatten]] u64 VirtualReader::find_from_root(u64 address, Page& page) {
    const bool can_walk = paging_.levels() != 0 && x86::is_canonical({address}, paging_.levels());
    const volatile u64* table = can_walk ? table_at(paging_.root.value) : nullptr;
#pragma GCC unroll 3
    for (x86::Level level = 5; level > directory_level; --level) {
        if (level > paging_.levels()) {
            continue;
        }
        const u64 entry = table != nullptr ? table[x86::entry_index(address, level)] : 0;
        table = leads_to_table(entry) ? table_at(entry) : nullptr;
    }
    if (table == nullptr) {
        const Translation found = memory_.translate(paging_, {address});
        return found ? remember(address, found.address.value, page) : absent;
    }
    constexpr u64 span = x86::entry_span(directory_level + 1);
    directory_covers_ = {address & ~(span - 1), span};
    directory_ = table;
    return find_below_directory(address, page);
}

u64 VirtualReader::find_below_directory(u64 address, Page& page) {
    const auto through = [&](u64 leaf, x86::Level level) {
        const u64 within = x86::entry_span(level) - 1;
        return (leaf & x86::entry::present) != 0
                   ? remember(address, (leaf & x86::entry::frame & ~within) | (address & within),
                              page)
                   : absent;
    };
    const u64 entry = directory_[x86::entry_index(address, directory_level)];
    if (!leads_to_table(entry)) {
        return through(entry, directory_level);
    }
    const volatile u64* table = table_at(entry);
    return table != nullptr ? through(table[x86::entry_index(address, 1)], 1) : absent;
}

// The table that an entry leads to, if that is in guest RAM.
const volatile u64* VirtualReader::table_at(u64 entry) {
    const u64 frame = entry & x86::entry::frame;
    return is_ram(frame) ? pointer_to<u64>(frame) : nullptr;
}

u64 VirtualReader::remember(u64 address, u64 physical, Page& page) {
    if (!is_ram(physical)) {
        return absent;
    }
    page = {address | (page_size - 1), physical - address};
    return physical;
}

} // namespace uw

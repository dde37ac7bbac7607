#include "hv/memory/guest_memory.hpp"

#include <cstring>

namespace uw {
namespace {

constexpr x86::Level largest_guest_page = 3;

} // namespace

GuestMemory::GuestMemory(const MemoryMap& map, PageWatches& watches)
    : map_(map), watches_(watches), banks_(map.guest_banks()) {
    std::ranges::sort(banks_, std::ranges::greater{}, &Range::size);
}

bool GuestMemory::read(Physical address, std::span<u8> out) const {
    if (!is_ram({address.value, out.size()})) {
        return false;
    }
    std::memcpy(out.data(), pointer_to<u8>(address.value), out.size());
    return true;
}

template <class Change>
bool GuestMemory::change_page(CpuId cpu, Physical address, Change change) {
    const PageWatches::Page page = watches_.find(address);
    if ((page.is_sealed() && !watches_.ask_keeper(cpu, address, Origin::hypervisor)) ||
        watches_.before_access(page, cpu, address, Access::write, Origin::hypervisor) ==
            Verdict::refuse) {
        return false;
    }
    change(pointer_to<u8>(address.value));
    watches_.after_write(page, cpu, address);
    return true;
}

bool GuestMemory::write(CpuId cpu, Physical address, std::span<const u8> data) {
    return is_ram({address.value, data.size()}) &&
           for_each_page(address, data.size(), [&](Physical part, size_t done, size_t size) {
               return change_page(cpu, part,
                                  [&](u8* target) { std::memcpy(target, &data[done], size); });
           });
}

void GuestMemory::put_back(CpuId cpu, Physical page, const void* content) {
    std::memcpy(pointer_to<u8>(page.value), content, page_size);
    watches_.after_write(watches_.find(page), cpu, page);
}

bool GuestMemory::clear_watched_page(Physical page, PageWatches::Watch own) {
    return is_ram(page_at(page)) && watches_.if_watched_only_by(own, page, [&] {
        std::memset(pointer_to<u8>(page.page().value), 0, page_size);
    });
}

bool GuestMemory::store_in_watched_page(Physical address, u64 word, PageWatches::Watch own) {
    return address.value % sizeof word == 0 && is_ram({address.value, sizeof word}) &&
           watches_.if_watched_only_by(own, address,
                                       [&] { *pointer_to<volatile u64>(address.value) = word; });
}

void GuestMemory::mark_dirty(CpuId cpu, const Translation& translation) {
    if (translation.leaf_entry) {
        change_page(cpu, *translation.leaf_entry, [](u8* low_byte) {
            std::atomic_ref(*low_byte).fetch_or(x86::entry::accessed | x86::entry::dirty);
        });
    }
}

std::optional<GuestTable> GuestMemory::table_at(Physical page) const {
    if (!is_ram(page_at(page))) {
        return std::nullopt;
    }
    return GuestTable{pointer_to<u64>(page.page().value), x86::table_entries};
}

Translation GuestMemory::translate(Paging paging, Virtual address) const {
    using Status = Translation::Status;
    if (paging.mode == Paging::Mode::off) {
        return {Status::ok, x86::entry_span(largest_guest_page), Physical{address.value}, true,
                true};
    }
    if (paging.levels() == 0) {
        return {};
    }
    if (!x86::is_canonical(address, paging.levels())) {
        return {Status::invalid, x86::entry_span(paging.levels() + 1) / 2};
    }
    const Range usual = largest_bank(); // Of whole pages.
    Physical next = paging.root;
    u64 rights = x86::entry::user | x86::entry::writable;
#pragma GCC unroll 5
    for (x86::Level level = 5; level != 0; --level) {
        if (level > paging.levels()) {
            continue;
        }
        if (!usual.contains(next.value) && !is_ram(page_at(next))) [[unlikely]] {
            return {Status::invalid,
                    x86::entry_span(level + 1) / (level == paging.levels() ? 2 : 1)};
        }
        const unsigned index = x86::entry_index(address.value, level);
        const u64 entry = pointer_to<const volatile u64>(next.page().value)[index];
        if ((entry & x86::entry::present) == 0) {
            return {Status::not_present, x86::entry_span(level)};
        }
        rights &= entry;
        if (x86::is_leaf(entry, level)) {
            if (level > largest_guest_page) {
                return {Status::invalid, x86::entry_span(level)};
            }
            const u64 within = x86::entry_span(level) - 1;
            return {Status::ok,
                    x86::entry_span(level),
                    Physical{(entry & x86::entry::frame & ~within) | (address.value & within)},
                    (rights & x86::entry::user) != 0,
                    (rights & x86::entry::writable) != 0,
                    next + index * sizeof entry};
        }
        next = {entry & x86::entry::frame};
    }
    return {};
}

Stretch GuestMemory::locate(Paging paging, Virtual address) const {
    const Translation found = translate(paging, address);
    u64 rest = found.span - (address.value & (found.span - 1));
    if (paging.mode == Paging::Mode::off) {
        rest = ~u64{0};
    } else if (paging.levels() != 0 && !x86::is_canonical(address, paging.levels())) {
        rest = -found.span - address.value; // Up to the upper half.
    }
    if (!found) {
        return {Stretch::Kind::not_present, rest};
    }
    const MemoryMap::Run run = map_.run_at(found.address);
    return {run.is_guest_ram ? Stretch::Kind::ram : Stretch::Kind::not_ram,
            std::min(rest, run.size), found.address};
}

bool GuestMemory::read(Paging paging, Virtual address, std::span<u8> out, bool as_user) const {
    return for_each_page(address, out.size(), [&](Virtual part, size_t done, size_t size) {
        const Translation found = translate(paging, part);
        return found && (found.user || !as_user) && read(found.address, out.subspan(done, size));
    });
}

} // namespace uw

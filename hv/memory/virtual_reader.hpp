// Reads an address space, and remembers its last translations. The guest may change its tables at
// any time, so a reader serves one short task.
#pragma once

#include "hv/base/bytes.hpp"
#include "hv/memory/guest_memory.hpp"

#include <cstring>

namespace uw {

class VirtualReader {
public:
    // If all RAM is known to be mapped from `linear` on, most addresses there need no walk.
    VirtualReader(const GuestMemory& memory, Paging paging, u64 linear = 0)
        : memory_(memory), paging_(paging), linear_(linear), bank_(memory.largest_bank()) {}

    struct Word {
        u64 value;
        bool present;
    };

    template <class T>
    [[gnu::always_inline]] Word load(u64 address) {
        if (Virtual{address}.offset() > page_size - sizeof(T)) [[unlikely]] {
            u64 value = 0;
            const bool present = read_across_pages(address, bytes_in(value).first(sizeof(T)));
            return {value, present};
        }
        const u64 physical = find(address);
        if (physical == absent) {
            return {};
        }
        T value{};
        std::memcpy(&value, pointer_to<u8>(physical), sizeof value);
        return {value, true};
    }

    [[nodiscard]] bool read(u64 address, std::span<u8> out) {
        return out.empty() || (out.size() <= page_size - Virtual{address}.offset()
                                   ? read_in_page(address, out)
                                   : read_across_pages(address, out));
    }

private:
    static constexpr u64 absent = ~u64{0};

    struct Page {
        u64 last_address = 0; // So that an unused one matches nothing.
        u64 to_physical = 0;
    };

    // The address in guest RAM, or `absent`.
    [[gnu::always_inline]] u64 find(u64 address) {
        Page& page = pages_[(address >> page_shift) % pages_.size()];
        return page.last_address == (address | (page_size - 1)) ? address + page.to_physical
                                                                : find_anew(address, page);
    }

    bool read_in_page(u64 address, std::span<u8> out) {
        const u64 physical = find(address);
        if (physical != absent) {
            std::memcpy(out.data(), pointer_to<u8>(physical), out.size());
        }
        return physical != absent;
    }

    bool read_across_pages(u64 address, std::span<u8> out);
    u64 find_anew(u64 address, Page& page);
    u64 find_from_root(u64 address, Page& page);
    u64 find_below_directory(u64 address, Page& page);
    u64 remember(u64 address, u64 physical, Page& page);
    const volatile u64* table_at(u64 entry);

    // Banks are whole pages, so this holds for the page of `address` too.
    [[gnu::always_inline]] bool is_ram(u64 address) {
        return bank_.contains(address) || (bank_ = memory_.bank_of({address})).size != 0;
    }

    const GuestMemory& memory_;
    Paging paging_;
    u64 linear_;
    std::array<Page, 16> pages_{};
    Range bank_; // The last one that was asked for.

    // The last table of level 2. A kernel keeps most of its data under a few of those.
    Range directory_covers_;
    const volatile u64* directory_ = nullptr;
};

} // namespace uw

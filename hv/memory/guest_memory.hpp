// The one way to reach the guest's memory. It reaches RAM only: neither the hypervisor's memory
// nor devices, where even a read may have effects. Other CPUs keep running, so read a value once.
#pragma once

#include "hv/memory/memory_map.hpp"
#include "hv/memory/page_watches.hpp"
#include "hv/x86/registers.hpp"

#include <cstring>

namespace uw {

// How a CPU translates addresses at the moment.
struct Paging {
    enum class Mode : u8 { off, legacy, four_levels, five_levels };

    Mode mode = Mode::off;
    Physical root;

    static Paging of_long_mode(u64 cr3, u64 cr4) {
        return {(cr4 & x86::cr4::five_levels) != 0 ? Mode::five_levels : Mode::four_levels,
                {cr3 & x86::entry::frame}};
    }

    static Paging outside_long_mode(u64 cr0) {
        return {(cr0 & x86::cr0::paging) != 0 ? Mode::legacy : Mode::off, {}};
    }

    // Zero outside 64-bit paging.
    x86::Level levels() const {
        return mode == Mode::five_levels ? 5 : mode == Mode::four_levels ? 4 : 0;
    }
};

struct Translation {
    enum class Status : u8 {
        ok,
        not_present,
        invalid, // Not canonical, led through memory that is not RAM, or in 32-bit paging.
    };

    Status status = Status::invalid;
    u64 span = page_size; // The size of the page, or of the aligned hole.
    Physical address{};
    bool user = false;
    bool writable = false;
    std::optional<Physical> leaf_entry{}; // Where it is, unless paging is off.

    explicit operator bool() const { return status == Status::ok; }
};

// Bytes that follow each other both in an address space and in RAM, or that are all not there.
struct Stretch {
    enum class Kind : u8 { ram, not_present, not_ram };

    Kind kind;
    u64 size;
    Physical address{};
};

// A page table in guest RAM. Each index reads the entry anew.
using GuestTable = std::span<const volatile u64, x86::table_entries>;

class GuestMemory {
public:
    GuestMemory(const MemoryMap& map, PageWatches& watches);

    [[nodiscard]] bool read(Physical address, std::span<u8> out) const;

    template <class T>
    std::optional<T> load(Physical address) const {
        if (!is_ram({address.value, sizeof(T)})) {
            return std::nullopt;
        }
        T value;
        std::memcpy(&value, pointer_to<u8>(address.value), sizeof value);
        asm volatile("" : : : "memory"); // So that the compiler does not read it again later.
        return value;
    }

    // Watchers hear of it as they would of the guest's own write, and may refuse it.
    [[nodiscard]] bool write(CpuId cpu, Physical address, std::span<const u8> data);

    // For the keeper, with its copy of a page of RAM. Watchers hear of it only afterwards.
    void put_back(CpuId cpu, Physical page, const void* content);

    // For the page's only watcher, which need not hear of its own write. False if it has another,
    // or if the word is not aligned.
    [[nodiscard]] bool clear_watched_page(Physical page, PageWatches::Watch own);
    [[nodiscard]] bool store_in_watched_page(Physical address, u64 word, PageWatches::Watch own);

    std::optional<GuestTable> table_at(Physical page) const;

    Translation translate(Paging paging, Virtual address) const;

    // What lies at `address`, as far as one look tells: never less than the rest of its page.
    Stretch locate(Paging paging, Virtual address) const;

    // With `as_user`, a page of the guest's kernel fails the read too.
    [[nodiscard]] bool read(Paging paging, Virtual address, std::span<u8> out, bool as_user) const;

    // Sets the accessed and dirty bits that a write by the guest itself would have set.
    void mark_dirty(CpuId cpu, const Translation& translation);

    bool is_ram(Range range) const {
        for (const Range bank : banks_) {
            if (bank.contains(range)) {
                return true;
            }
        }
        return false;
    }

    // The run of guest RAM that holds an address, or an empty one.
    Range bank_of(Physical address) const {
        for (const Range bank : banks_) {
            if (bank.contains(address.value)) {
                return bank;
            }
        }
        return {};
    }

    Range largest_bank() const { return banks_[0]; }
    const MemoryMap& map() const { return map_; }

private:
    template <class Change>
    bool change_page(CpuId cpu, Physical address, Change change);

    const MemoryMap& map_;
    PageWatches& watches_;
    StaticVector<Range, MemoryMap::max_guest_banks> banks_; // The largest first.
};

// Calls `visit(address, done, size)` for each part of an access that lies in one page, until a
// call returns false.
template <class Address, class Visit>
bool for_each_page(Address start, size_t size, Visit visit) {
    for (size_t done = 0; done < size;) {
        const Address address = start + done;
        const size_t part = std::min(size - done, page_size - address.offset());
        if (!visit(address, done, part)) {
            return false;
        }
        done += part;
    }
    return true;
}

} // namespace uw

// The table that an IDE bus master really follows: a checked copy of the guest's, which the guest
// cannot reach (Programming Interface for Bus Master IDE Controller 1.0, section 1.2).
#pragma once

#include "hv/memory/guest_memory.hpp"

namespace uw::disk {

class RegionTable {
public:
    // Neither a table nor a region may cross a multiple of this.
    static constexpr u64 boundary = 0x1'0000;

    static constexpr u64 reach = bit(32);

    using Descriptor = u64;
    static constexpr size_t capacity = boundary / sizeof(Descriptor);

    // The storage must start at a boundary, and lie below 4 GiB.
    RegionTable(const GuestMemory& memory, std::span<Descriptor, capacity> storage)
        : memory_(memory), descriptors_(storage) {}

    // Takes just `size` bytes of the guest's regions, or all of them. False if they are too few, or
    // anything lies outside guest RAM. The engine must be stopped.
    [[nodiscard]] bool copy(u32 guest_table, std::optional<u64> size);

    u32 address() const { return address_of(descriptors_.data()); }
    std::span<const Range> regions() const { return {regions_.data(), count_}; }

private:
    // What remains of the guest's table.
    struct Source {
        u64 next;
        u64 end;    // Of the RAM that it lies in.
        u64 left;   // Bytes that are still wanted.
        Range bank; // Of the latest region.
    };

    Range reachable_bank_of(u32 address) const;
    std::optional<u64> take_plain_entries(Source& source);
    bool take(u64 entry, Source& source);

    const GuestMemory& memory_;
    std::span<Descriptor, capacity> descriptors_;
    size_t count_ = 0;
    std::array<Range, capacity> regions_{};
};

} // namespace uw::disk

#include "hv/disk/region_table.hpp"

namespace uw::disk {
namespace {

using Entry [[gnu::aligned(4)]] = u64;

constexpr BitField size_field{32, 16}; // Zero stands for 64 KiB.

// The lowest bit of each is ignored.
constexpr u64 address_bits = low_bits(32) - 1;
constexpr u64 size_bits = size_field.mask() - size_field.place(1);

constexpr u64 end_of_table = bit(63);

Range region_of(u64 entry) {
    return {entry & address_bits, size_field.get(entry & size_bits)};
}

} // namespace

[[gnu::noinline]] bool RegionTable::copy(u32 guest_table, std::optional<u64> size) {
    const Range bank = reachable_bank_of(guest_table);
    Source source{guest_table, bank.end(), size.value_or(reach), bank};
    count_ = 0;
    for (u64 entry = 0; (entry & end_of_table) == 0 && source.left != 0;) {
        const auto next = take_plain_entries(source);
        if (!next || !take(*next, source)) {
            count_ = 0;
            return false;
        }
        entry = *next;
    }
    descriptors_[count_ - 1] |= end_of_table;
    return !size || source.left == 0;
}

Range RegionTable::reachable_bank_of(u32 address) const {
    const Range bank = memory_.bank_of({address});
    return {bank.start, std::min(bank.size, reach - bank.start)};
}

// Most entries need no change: they lie in the bank of the one before, and are not the last.
// Returns the first that is otherwise.
[[gnu::noinline]] std::optional<u64> RegionTable::take_plain_entries(Source& source) {
    // Each is loaded once, since the guest may be changing it.
    const volatile Entry* entries = pointer_to<const volatile Entry>(source.next);
    const u64 most = std::min((std::max(source.end, source.next) - source.next) / sizeof(Entry),
                              capacity - count_);
    const Range bank = source.bank;
    Descriptor* descriptors = descriptors_.data() + count_;
    Range* regions = regions_.data() + count_;
    for (u64 index = 0, left = source.left; index != most; ++index) {
        const u64 entry = entries[index];
        const Range region = region_of(entry);
        if ((entry & end_of_table) != 0 || region.size - 1 >= left - 1 ||
            region.start < bank.start || region.end() > bank.end() ||
            region.start % boundary + region.size > boundary) {
            count_ += index;
            source.next += (index + 1) * sizeof entry;
            source.left = left;
            return entry;
        }
        descriptors[index] = entry & (address_bits | size_bits);
        *regions++ = region;
        left -= region.size;
    }
    return std::nullopt;
}

bool RegionTable::take(u64 entry, Source& source) {
    Range region = region_of(entry);
    region.size = std::min(region.size != 0 ? region.size : boundary, source.left);
    source.left -= region.size;
    if (!source.bank.contains(region)) {
        source.bank = reachable_bank_of(region.start);
        if (!source.bank.contains(region)) {
            return false;
        }
    }
    // Some controllers wrap round at a boundary and some go on, which firmware relies on.
    for (u64 part = 0; region.size != 0; region = {region.start + part, region.size - part}) {
        if (count_ == capacity) {
            return false;
        }
        part = std::min(region.size, boundary - region.start % boundary);
        descriptors_[count_] = region.start | size_field.place(part % boundary);
        regions_[count_++] = {region.start, part};
    }
    return true;
}

} // namespace uw::disk

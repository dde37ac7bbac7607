#include "hv/disk/region_table.hpp"

namespace uw::disk {
namespace {

using Entry [[gnu::aligned(4)]] = u64;

constexpr BitField address_field{0, 32};
constexpr BitField size_field{32, 16}; // Zero stands for 64 KiB.
constexpr u64 end_of_table = bit(63);
constexpr u64 ignored_bit = 1; // Of an address and of a size.
constexpr u64 reach = bit(32);

} // namespace

bool RegionTable::copy(u32 guest_table, std::optional<u64> size) {
    const Range table_bank = memory_.bank_of({guest_table});
    Range bank;
    size_t count = count_ = 0;
    u64 left = size.value_or(reach);
    for (u64 at = guest_table, entry = 0; (entry & end_of_table) == 0 && left != 0;
         at += sizeof entry) {
        if (at + sizeof entry > table_bank.end()) {
            return false;
        }
        // In one load, since the guest may be changing it.
        entry = *pointer_to<const volatile Entry>(at);
        const u64 length = ((size_field.get(entry) & ~ignored_bit) - 1) % boundary + 1;
        Range region{address_field.get(entry) & ~ignored_bit, std::min(length, left)};
        if (!bank.contains(region)) [[unlikely]] {
            bank = memory_.bank_of({region.start});
            bank.size = std::min(bank.size, reach - bank.start);
            if (!bank.contains(region)) {
                return false;
            }
        }
        left -= region.size;
        // Some controllers wrap round at a boundary and some go on, which firmware relies on.
        for (u64 part = 0; region.size != 0; region = {region.start + part, region.size - part}) {
            if (count == capacity) {
                return false;
            }
            part = std::min(region.size, boundary - region.start % boundary);
            descriptors_[count] = region.start | size_field.place(part % boundary);
            regions_[count++] = {region.start, part};
        }
    }
    descriptors_[count - 1] |= end_of_table;
    count_ = count;
    return !size || left == 0;
}

} // namespace uw::disk

// No table of the guest's leads an IDE bus master outside guest RAM, or across a boundary.
#include "hv/disk/region_table.hpp"
#include "tests/fuzz/playground.hpp"

namespace uw::model {

void fuzz(FuzzedDataProvider& input) {
    using disk::RegionTable;
    static std::array<RegionTable::Descriptor, RegionTable::capacity> copy;
    static RegionTable table(machine().memory, copy);
    scatter(input);
    const u32 start = any_address(input) & ~u64{3};
    const u64 size = u64{512} * input.ConsumeIntegralInRange(0, 65536);
    if (!table.copy(start, size != 0 ? std::optional{size} : std::nullopt)) {
        return;
    }
    u64 total = 0;
    for (size_t index = 0; const Range region : table.regions()) {
        const u64 entry = copy[index++];
        const u64 count = entry >> 32 & 0xffff;
        check(region.start == (entry & 0xffff'ffff) && region.size == (count != 0 ? count : 65536));
        check((entry >> 63 != 0) == (index == table.regions().size()));
        check(ram.contains(region) && !reserved.overlaps(region));
        check(region.start / 65536 == (region.end() - 1) / 65536);
        total += region.size;
    }
    check(size == 0 || total == size);
}

} // namespace uw::model

#include "hv/disk/region_table.hpp"

#include "hv/disk/request.hpp"
#include "tests/unit/hv/machine.hpp"

#include <gtest/gtest.h>

#include <random>

namespace uw {
namespace {

using namespace disk;
using namespace model;

constexpr u64 guest_table = ram.start;

// The addresses that a table leads to, two bytes at a time, by the words of the specification.
std::vector<u32> words_of(u64 table, u64 most) {
    std::vector<u32> words;
    for (bool is_last = false; !is_last && 2 * words.size() < most; table += 8) {
        const u64 entry = word_at(table);
        const u32 count = (entry >> 32 & 0xfffe) == 0 ? 0x1'0000 : entry >> 32 & 0xfffe;
        for (u32 at = 0; at < count && 2 * words.size() < most; at += 2) {
            words.push_back((entry & 0xffff'fffe) + at);
        }
        is_last = entry >> 63 != 0;
    }
    return words;
}

TEST(RegionTableTest, ACopyLeadsToTheSameBytesOrIsRefusedForLeavingTheGuestsRam) {
    Machine machine;
    const auto storage = machine.pool.make_array<RegionTable::Descriptor>(RegionTable::capacity);
    const auto table =
        std::make_unique<RegionTable>(machine.memory, storage.first<RegionTable::capacity>());
    std::mt19937_64 random(1); // NOLINT: the same each time.
    unsigned accepted = 0;
    for (unsigned round = 0; round < 600; ++round) {
        const u64 count = 1 + random() % 6;
        for (u64 index = 0; index < count; ++index) {
            const u64 edge = std::array{ram.start, reserved.start, reserved.end()}[random() % 3];
            const u64 address = random() % 6 != 0 ? ram.start + random() % (64 * mib)
                                                  : edge - 3000 + random() % 6000;
            const u64 size = random() % 20 != 0 ? random() % 5000 : 0;
            word_at(guest_table + 8 * index) = u64{index + 1 == count} << 63 | size << 32 | address;
        }
        const u64 size = sector_size * (1 + random() % 16);
        const auto wanted = words_of(guest_table, size);
        const bool is_good = 2 * wanted.size() == size && std::ranges::all_of(wanted, [](u32 at) {
                                 return ram.contains(at) && !reserved.contains(at);
                             });
        ASSERT_EQ(table->copy(guest_table, size), is_good);
        if (is_good) {
            ++accepted;
            ASSERT_EQ(words_of(table->address(), ~u64{0}), wanted);
            for (const Range region : table->regions()) {
                ASSERT_EQ(region.start >> 16, (region.end() - 1) >> 16);
            }
        }
    }
    EXPECT_GT(accepted, 200);
}

} // namespace
} // namespace uw

// The tables are walked, and the registers laid out, as the two specifications say.
#include "hv/iommu/driver.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <optional>
#include <tuple>
#include <vector>

namespace uw::iommu {
namespace {

constexpr u64 frame_bits = 0x000f'ffff'ffff'f000;
constexpr u16 disk = 0x0300;
constexpr Range dma_area{0x7e30'1000, 0x2'3000};
constexpr auto guest_ram = std::to_array<Range>(
    {{0, 0xa'0000}, {0x10'0000, 0x7e00'1000}, {0x7e60'3000, 0x1000}, {0x1'0000'0000, 0x8020'1000}});

u64 word(u64 table, u64 index) {
    return pointer_to<u64>(table & frame_bits)[index];
}

u64 within(u64 entry, u64 address, unsigned level) {
    return (entry & frame_bits) + (address & low_bits(3 + 9 * level));
}

std::optional<u64> walk_vtd(u64 root, u16 requester, u64 address) {
    const u64 bus = word(root, u64{2} * (requester >> 8));
    u64 entry = word(bus, u64{2} * (requester & 0xff));
    const u64 upper = word(bus, u64{2} * (requester & 0xff) + 1);
    EXPECT_EQ(bus & entry & 0xfff, 1); // Present, and only for untranslated requests.
    EXPECT_EQ(upper >> 8, requester == disk ? 2 : 1);
    for (unsigned level = (upper & 7) + 2;; --level) {
        entry = word(entry, address >> (3 + 9 * level) & 0x1ff);
        if ((entry & 3) != 3) {
            return std::nullopt;
        }
        if (level == 1 || (entry & 0x80) != 0) {
            return within(entry, address, level);
        }
    }
}

std::optional<u64> walk_amd(u64 devices, u16 requester, u64 address) {
    u64 entry = word(devices, u64{4} * requester);
    EXPECT_EQ(entry & 3, 3);
    EXPECT_EQ(word(devices, u64{4} * requester + 1) & 0x1'0000'ffff, requester == disk ? 2 : 1);
    for (;;) {
        const unsigned level = entry >> 9 & 7;
        entry = word(entry, address >> (3 + 9 * level) & 0x1ff);
        if ((entry & 1) == 0 || (entry >> 61 & 3) != 3) {
            return std::nullopt;
        }
        if ((entry >> 9 & 7) == 0) {
            return within(entry, address, level);
        }
        EXPECT_EQ(entry >> 9 & 7, level - 1);
    }
}

struct Kind {
    const Driver& (*driver)();
    std::optional<u64> (*walk)(u64, u16, u64);
    x86::Level levels;
    x86::Level largest_page;
};

struct Tables : testing::TestWithParam<Kind> {
    const Driver& driver = GetParam().driver();
    std::vector<Range> ranges{guest_ram.begin(), guest_ram.end()};
    std::vector<x86::Table> memory;

    // 0 if that many pages are too few.
    u64 build(u64 pages) {
        memory.resize(pages);
        PagePool pool({address_of(memory.data()), pages * page_size});
        const auto* common = Domain(driver.format(), GetParam().largest_page, ranges).build(pool);
        ranges.push_back(dma_area);
        const auto* mediated = Domain(driver.format(), GetParam().largest_page, ranges).build(pool);
        const Assignment::Exception exception{disk, mediated, Assignment::mediated_id};
        return common == nullptr || mediated == nullptr
                   ? 0
                   : driver.make_directory(pool, {*common, {&exception, 1}, GetParam().levels});
    }
};

TEST_P(Tables, EachDeviceReachesJustItsRangesOneToOne) {
    const u64 directory = build(driver.directory_pages(1) +
                                2 * Domain::pages_needed(GetParam().largest_page, ranges.size() + 1,
                                                         guest_ram.back().end()));
    ASSERT_NE(directory, 0);
    std::vector<u64> addresses{0xfed9'0000, 0x7f'ffff'ffff};
    for (const Range range : ranges) {
        addresses.insert(addresses.end(), {std::max<u64>(range.start, 1) - 1, range.start,
                                           range.end() - 1, range.end()});
    }
    for (u64 address = 0; address < 0x2'0000'0000; address += 0x1f'f123) {
        addresses.push_back(address);
    }
    for (const u16 requester : std::to_array<u16>({0, disk, disk + 1, disk + 0x100, 0xffff})) {
        for (const u64 address : addresses) {
            const bool is_open =
                std::ranges::any_of(guest_ram,
                                    [&](Range each) { return each.contains(address); }) ||
                (requester == disk && dma_area.contains(address));
            ASSERT_EQ(GetParam().walk(directory, requester, address),
                      is_open ? std::optional{address} : std::nullopt)
                << std::hex << requester << " at " << address;
        }
    }
}

TEST_P(Tables, APoolThatRunsOutGivesNone) {
    EXPECT_EQ(build(6), 0);
}

INSTANTIATE_TEST_SUITE_P(All, Tables,
                         testing::Values(Kind{vtd, walk_vtd, 4, 3}, Kind{vtd, walk_vtd, 3, 2},
                                         Kind{vtd, walk_vtd, 4, 1}, Kind{amd_vi, walk_amd, 4, 3}));

// Plain memory stands in for the registers.
struct Units : testing::Test {
    std::vector<u64> registers = std::vector<u64>(0x800);
    Unit unit{{address_of(registers.data()), 0x4000}};
    Rings rings{};

    u64& at(u64 offset) { return registers[offset / 8]; }
};

TEST_F(Units, AnIntelUnitIsJudgedByItsCapabilities) {
    at(0x08) = 0x00d2'008c'4066'0462;
    at(0x10) = 0xf0'50da;
    const Abilities able = vtd().examine(unit);
    EXPECT_TRUE(able.is_usable && !able.is_in_use);
    EXPECT_EQ(std::tuple(able.levels, able.largest_page, able.register_size),
              std::tuple(4U, 3U, page_size));
    at(0x18) = bit(63);
    EXPECT_TRUE(vtd().examine(unit).is_in_use);
    at(0x10) = 0;
    EXPECT_FALSE(vtd().examine(unit).is_usable);
}

TEST_F(Units, OneThatDoesNotAnswerIsNeitherUsableNorInUse) {
    std::ranges::fill(registers, ~u64{0});
    for (const Driver* driver : {&vtd(), &amd_vi()}) {
        EXPECT_FALSE(driver->examine(unit).is_usable || driver->examine(unit).is_in_use);
    }
}

TEST_F(Units, OneThatNeverFinishesDoesNotHangTheStart) {
    EXPECT_FALSE(vtd().start(unit, page_size, rings, now() + 1000));
    EXPECT_FALSE(amd_vi().start(unit, page_size, rings, now() + 1000));
}

TEST_F(Units, AmdsEventsAreReadAroundTheEndOfTheRingAndOnlyOnce) {
    rings.events[254] = {0x2000'0001'0000'0018, 0x7e10'0040};
    rings.events[255] = {0x5000'0000'0000'0000, 0x1234}; // An illegal command.
    rings.events[0] = {0x2020'0001'0000'0300, 0x1'0000'0000};
    at(0x2010) = 0xfe0;
    at(0x2018) = 0x10;
    const Faults faults = amd_vi().take_faults(unit, rings);
    ASSERT_EQ(faults.size(), 2);
    EXPECT_EQ(std::pair(faults[0].requester, faults[0].address),
              (std::pair<u16, u64>(0x18, 0x7e10'0000)));
    EXPECT_EQ(std::pair(faults[1].requester, faults[1].address),
              (std::pair<u16, u64>(0x300, bit(32))));
    EXPECT_TRUE(amd_vi().take_faults(unit, rings).empty());
}

} // namespace
} // namespace uw::iommu

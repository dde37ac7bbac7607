// The tables are laid out by hand from the two specifications.
#include "hv/iommu/description.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace uw::iommu {
namespace {

using Bytes = std::vector<u8>;

template <class... Numbers>
Bytes pack(Numbers... numbers) {
    Bytes bytes;
    const auto add = [&](auto number) {
        for (size_t index = 0; index < sizeof number; ++index) {
            bytes.push_back(u64{number} >> 8 * index);
        }
    };
    (add(numbers), ...);
    return bytes;
}

u8 sum_of(const Bytes& bytes) {
    return std::accumulate(bytes.begin(), bytes.end(), 0);
}

Bytes table(std::string_view signature, size_t header_size, const std::vector<Bytes>& entries) {
    Bytes bytes(header_size);
    for (const Bytes& entry : entries) {
        bytes.insert(bytes.end(), entry.begin(), entry.end());
    }
    std::ranges::copy(signature, bytes.begin());
    std::ranges::copy(pack(static_cast<u32>(bytes.size())), bytes.begin() + 4);
    bytes[9] = -sum_of(bytes);
    bytes.shrink_to_fit(); // So that the sanitizer sees a read past its end.
    return bytes;
}

Bytes drhd(u64 base, u8 log_of_pages = 0, u16 segment = 0) {
    return pack(u16{0}, u16{16}, u8{0}, log_of_pages, segment, base);
}

Bytes rmrr(u64 base, u64 limit) {
    return pack(u16{1}, u16{32}, u32{0}, base, limit, u64{0x0002'0000'0000'0801});
}

Bytes ivhd(u8 type, u64 base) {
    return pack(type, u8{0xb0}, u16{24}, u16{0x0002}, u16{0x40}, base, u16{0}, u16{0}, u32{0});
}

struct Firmware : testing::Test {
    Bytes other = table("APIC", 44, {});
    Bytes ours;
    Bytes root;

    Description read() {
        root = table("XSDT", 36, {pack(address_of(other.data()), u64{0}, address_of(ours.data()))});
        return Description::read(address_of(root.data()));
    }

    Description read(std::string_view signature, const std::vector<Bytes>& entries) {
        ours = table(signature, 48, entries);
        return read();
    }
};

void expect_range(Range range, u64 start, u64 size) {
    EXPECT_EQ(std::pair(range.start, range.size), std::pair(start, size));
}

TEST_F(Firmware, WithoutEitherTableThereIsNoIommu) {
    EXPECT_EQ(Description::read(0).vendor, Vendor::none);
    EXPECT_EQ(read("HPET", {drhd(0xfed9'0000)}).vendor, Vendor::none);
    EXPECT_EQ(read("DMAR", {drhd(0)}).vendor, Vendor::none);
}

TEST_F(Firmware, TheDmarGivesUnitsAndReservedMemory) {
    const Description found =
        read("DMAR", {drhd(0xfed9'0000), pack(u16{2}, u16{8}, u32{0}), drhd(0x20'0000'0000, 2, 1),
                      rmrr(0x7b80'0000, 0x7fff'ffff), rmrr(0x2000, 0xfff)});
    EXPECT_EQ(found.vendor, Vendor::intel);
    ASSERT_EQ(found.units.size(), 2);
    expect_range(found.units[0].registers, 0xfed9'0000, 0x1000);
    expect_range(found.units[1].registers, 0x20'0000'0000, 0x4000);
    EXPECT_EQ(found.units[1].segment, 1);
    ASSERT_EQ(found.firmware_ranges.size(), 1);
    expect_range(found.firmware_ranges[0], 0x7b80'0000, 0x480'0000);
}

TEST_F(Firmware, AUnitThatTheIvrsListsThreeTimesIsOne) {
    const Bytes ivmd = pack(u8{0x21}, u8{7}, u16{32}, u32{0}, u64{0}, u64{0x9d800}, u64{0x1000});
    const Description found = read(
        "IVRS", {ivhd(0x10, 0xfeb8'0000), ivhd(0x11, 0xfeb8'0000), ivmd, ivhd(0x40, 0xfeb8'0000)});
    EXPECT_EQ(found.vendor, Vendor::amd);
    ASSERT_EQ(found.units.size(), 1);
    expect_range(found.units[0].registers, 0xfeb8'0000, 0x4000);
    EXPECT_EQ(found.units[0].requester, 0x0002);
    EXPECT_EQ(found.units[0].flags, 0xb0);
    ASSERT_EQ(found.firmware_ranges.size(), 1);
    expect_range(found.firmware_ranges[0], 0x9d000, 0x2000);
}

TEST_F(Firmware, AnEntryWithABadLengthEndsTheTable) {
    for (const u16 length : {0, 3, 0x100}) {
        const auto found = read("DMAR", {drhd(0x1000), pack(u16{0}, length), drhd(0x2000)});
        EXPECT_EQ(found.units.size(), 1);
    }
    EXPECT_EQ(read("DMAR", {drhd(0x1000), pack(u16{0}, u16{4})}).units.size(), 1);
}

TEST_F(Firmware, TooManyUnitsAreNotPassedOverInSilence) {
    std::vector<Bytes> units;
    while (units.size() < Description::max_units) {
        units.push_back(drhd((units.size() + 1) * page_size));
    }
    EXPECT_TRUE(read("DMAR", units).is_whole);
    units.push_back(drhd(0xfed9'0000));
    EXPECT_FALSE(read("DMAR", units).is_whole);
}

TEST_F(Firmware, AWithdrawnTableIsNotFoundAndKeepsItsChecksum) {
    read("DMAR", {drhd(0xfed9'0000)}).table.withdraw();
    EXPECT_EQ(read().vendor, Vendor::none);
    EXPECT_EQ(std::string(ours.begin(), ours.begin() + 4), "XMAR");
    EXPECT_EQ(sum_of(ours), 0);
}

} // namespace
} // namespace uw::iommu

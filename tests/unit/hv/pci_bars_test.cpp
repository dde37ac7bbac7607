#include "hv/devices/pci_bars.hpp"

#include <gtest/gtest.h>

#include <map>

namespace uw {
namespace {

constexpr Range our_memory{0x7e10'0000, 0x50'0000};
constexpr Range our_ports{0x2f8, 8};

// 32 ports at 0x10, 16 MiB at 0x14, 256 MiB with a 64-bit address at 0x18, and a ROM of 64 KiB.
// It fails the test if it ever answers where it must not, even for a moment.
struct PciBars : testing::Test, pci::Function {
    std::map<u8, u32> registers{
        {0x04, 3}, {0x10, 0xc001}, {0x14, 0xc000'0000}, {0x18, 0xd000'000c}};
    std::map<u8, u32> writable{{0x04, 7},           {0x10, 0xffe0},      {0x14, 0xff00'0000},
                               {0x18, 0xf000'0000}, {0x1c, 0xffff'ffff}, {0x30, 0xffff'0001}};

    u32 address() const override { return 0; }
    u32 read(u8 offset) override { return registers[offset]; }

    void write(u8 offset, u32 value, unsigned size) override {
        const u8 place = offset & 0xfc;
        const u32 mask = (low_bits(8 * size) << (8 * (offset % 4))) & writable[place];
        registers[place] = (registers[place] & ~mask) | ((value << (8 * (offset % 4))) & mask);

        const u64 wide = u64{registers[0x1c]} << 32 | (registers[0x18] & ~0xfU);
        const bool has_rom = (registers[0x30] & 1) != 0;
        EXPECT_FALSE((registers[4] & 1) != 0 && our_ports.overlaps({registers[0x10] & ~3U, 32}));
        EXPECT_FALSE((registers[4] & 2) != 0 &&
                     (our_memory.overlaps({registers[0x14], bit(24)}) ||
                      our_memory.overlaps({wide, bit(28)}) ||
                      (has_rom && our_memory.overlaps({registers[0x30] & ~1U, bit(16)}))));
    }

    bool guest_writes(u8 offset, u32 value, unsigned size = 4) {
        PciBarRules rules({{}, our_memory}, our_ports);
        rules.keep_clear({0xfed9'0000, page_size});
        return rules.write(*this, offset, value, size);
    }
};

TEST_F(PciBars, OneMayPassOverProtectedRegistersOnlyWhileItDoesNotDecode) {
    EXPECT_FALSE(guest_writes(0x14, 0xfe00'0000));
    EXPECT_TRUE(guest_writes(0x04, 0, 2));
    EXPECT_TRUE(guest_writes(0x14, 0xfe00'0000));
    EXPECT_FALSE(guest_writes(0x04, 2, 2));
}

TEST_F(PciBars, SizingAndHarmlessMovesWork) {
    EXPECT_TRUE(guest_writes(0x14, 0xffff'ffff));
    EXPECT_EQ(registers[0x14], 0xff00'0000);
    EXPECT_TRUE(guest_writes(0x14, 0x7f00'0000));
    EXPECT_TRUE(guest_writes(0x10, 0x301));
    EXPECT_EQ(registers[0x10], 0x301);
    EXPECT_EQ(registers[0x04], 3);
}

TEST_F(PciBars, AMoveIsJudgedByTheWholeRangeThatItWouldClaim) {
    const auto before = registers;
    EXPECT_FALSE(guest_writes(0x10, 0x2e1));
    EXPECT_FALSE(guest_writes(0x14, 0x7e00'0000));
    EXPECT_FALSE(guest_writes(0x14, 0x7eff'0000));
    EXPECT_FALSE(guest_writes(0x17, 0x7e, 1));
    EXPECT_FALSE(guest_writes(0x18, 0x7000'0000));
    EXPECT_FALSE(guest_writes(0x30, 0x7e20'0001));
    for (const auto& [offset, value] : before) {
        EXPECT_EQ(registers[offset], value);
    }
}

TEST_F(PciBars, AWideBarMayPassOverUsWhileItDoesNotDecode) {
    EXPECT_TRUE(guest_writes(0x04, 0, 2));
    EXPECT_TRUE(guest_writes(0x18, 0x7000'0000));
    EXPECT_FALSE(guest_writes(0x04, 2, 2));
    EXPECT_TRUE(guest_writes(0x1c, 8));
    EXPECT_TRUE(guest_writes(0x04, 2, 2));
    EXPECT_FALSE(guest_writes(0x1c, 0));
}

} // namespace
} // namespace uw

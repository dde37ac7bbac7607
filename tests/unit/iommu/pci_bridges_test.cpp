#include "hv/devices/pci_bridges.hpp"

#include <gtest/gtest.h>

#include <map>

namespace uw::pci {
namespace {

constexpr u32 on_bus_2 = 0x2'0000;
constexpr u32 on_bus_3 = 0x3'0000;
constexpr u32 on_bus_7 = 0x7'0000;

// To buses 2 to 4, with power management at 0x40 and PCI Express at 0x50.
struct Bridge : testing::Test, Function {
    std::map<u8, u32> registers{{0x04, 7},      {0x0c, 0x81'0000},   {0x18, 0x04'0200},
                                {0x1c, 0x6060}, {0x20, 0xc010'c000}, {0x34, 0x40},
                                {0x40, 0x5001}, {0x50, 0x0010}};

    u32 address() const override { return 0xe000; }
    u32 read(u8 offset) override { return registers[offset]; }
    void write(u8, u32, unsigned) override { FAIL(); }

    u32 passed(Change change, u32 address = on_bus_3) {
        return without_cutting_off(*this, change, address).value & low_bits(8 * change.size);
    }
};

TEST_F(Bridge, ItsBusesMayChangeWhileTheRouteStays) {
    EXPECT_FALSE(reroutes(*this, {0x18, 4, 0x4004'0200}, on_bus_2));
    EXPECT_FALSE(reroutes(*this, {0x1a, 1, 6}, on_bus_3));
    EXPECT_FALSE(reroutes(*this, {0x18, 4, 0}, on_bus_7));
    EXPECT_FALSE(reroutes(*this, {0x18, 4, 0}, 0xfa00));
}

TEST_F(Bridge, ItCanNeitherLoseAFunctionsBusNorGainIt) {
    EXPECT_TRUE(reroutes(*this, {0x19, 1, 1}, on_bus_2));
    EXPECT_TRUE(reroutes(*this, {0x19, 1, 3}, on_bus_3));
    EXPECT_TRUE(reroutes(*this, {0x1a, 1, 2}, on_bus_3));
    EXPECT_TRUE(reroutes(*this, {0x1a, 2, 7}, on_bus_7));
    EXPECT_TRUE(reroutes(*this, {0x18, 4, 0x07'0700}, on_bus_7));
}

TEST_F(Bridge, ItKeepsWhatAFunctionBelowItNeeds) {
    EXPECT_EQ(passed({0x04, 2, 0x400}), 0x403);
    EXPECT_EQ(passed({0x1c, 4, 0x8000'00f0}), 0x8000'6060);
    EXPECT_EQ(passed({0x22, 2, 0}), 0xc010);
    EXPECT_EQ(passed({0x3e, 2, 0x42}), 0x02);
    EXPECT_EQ(passed({0x44, 2, 0x103}), 0x100);
    EXPECT_EQ(passed({0x60, 1, 0x50}), 0x40);
    EXPECT_EQ(passed({0x69, 1, 0x07}), 0x03);
}

TEST_F(Bridge, OtherBridgesAndDevicesAreLeftAlone) {
    EXPECT_EQ(passed({0x04, 2, 0}, on_bus_7), 0);
    registers[0x0c] = 0;
    EXPECT_EQ(passed({0x04, 2, 0}), 0);
    EXPECT_FALSE(reroutes(*this, {0x18, 4, 0}, on_bus_2));
}

TEST_F(Bridge, CapabilitiesInACircleDoNotHang) {
    registers[0x50] = 0x4010;
    EXPECT_EQ(passed({0x80, 4, 5}), 5);
}

} // namespace
} // namespace uw::pci

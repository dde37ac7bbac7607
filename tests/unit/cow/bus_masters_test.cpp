#include "cow/bus_masters.hpp"

#include <gtest/gtest.h>

namespace uw::cow {
namespace {

TEST(BusMastersTest, OnlyAMasterThatIsNeitherMediatedNorABridgeIsWithheldOrInTheWay) {
    // By the PCI Code and ID Assignment Specification: a bridge, IDE, Ethernet, USB and a display.
    const std::array<PciGuard::Function, 5> functions{{{0, 0, 0x06, true},
                                                       {1, 0, 0x01, true},
                                                       {2, 0, 0x02, true},
                                                       {3, 0, 0x0c, true},
                                                       {4, 0, 0x03, false}}};
    for (const bool keep_network : {false, true}) {
        for (const bool switch_off : {false, true}) {
            const BusMasters masters = BusMasters::judge(
                functions, [](u32 address) { return address == 1; }, keep_network, switch_off);
            EXPECT_EQ(masters.withheld, keep_network ? 0b11000 : 0b11100);
            EXPECT_EQ(masters.in_the_way, switch_off ? 0 : 0b01000);
        }
    }
}

} // namespace
} // namespace uw::cow

// What becomes of the devices that can write RAM unseen. Those that no mediator covers are kept off
// the bus for an interval, or stand in the way of its checkpoint.
#pragma once

#include "hv/devices/pci_guard.hpp"

namespace uw::cow {

struct BusMasters {
    PciGuard::Set withheld;
    PciGuard::Set in_the_way;

    // `is_mediated(address)` tells of a function.
    template <class IsMediated>
    static BusMasters judge(std::span<const PciGuard::Function> functions, IsMediated is_mediated,
                            bool keep_network, bool switch_off) {
        constexpr u8 network_class = 0x02;
        constexpr u8 bridge_class = 0x06; // Its bit only lets the others' accesses through.

        BusMasters verdict;
        for (size_t index = 0; index < functions.size(); ++index) {
            const PciGuard::Function& function = functions[index];
            const bool is_network = function.base_class == network_class;
            if (function.base_class != bridge_class && !is_mediated(function.address)) {
                verdict.withheld[index] = !(is_network && keep_network);
                verdict.in_the_way[index] = function.wants_bus && !is_network && !switch_off;
            }
        }
        return verdict;
    }
};

} // namespace uw::cow

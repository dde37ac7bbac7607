#include "hv/devices/pci_bridges.hpp"

#include <utility>

namespace uw::pci {
namespace {

constexpr u8 buses_register = 0x18;
constexpr BitField secondary_bus{8, 8};
constexpr BitField subordinate_bus{16, 8};

constexpr u8 port_window_register = 0x1c; // Its upper half is a status.
constexpr Range other_window_registers{0x20, 0x14};
constexpr u8 control_register = 0x3c;
constexpr u32 secondary_reset = bit(22);

struct HeldBits {
    Capability capability;
    u8 offset;
    u32 bits;
};
constexpr HeldBits power_state{Capability::power, 0x04, 0x3};
constexpr HeldBits link_disable{Capability::express, 0x10, bit(4)};
constexpr HeldBits slot_power{Capability::express, 0x18, bit(10)};

// The host bridge is on bus 0, and a bridge that is not set up has 0 for both buses.
bool may_lead_to(Function& bridge, u32 address) {
    return bus.get(address) != 0 && segment.get(bridge.address()) == 0 &&
           header_type.get(bridge.read(header_register)) == bridge_header;
}

// Whether the function is on the bridge's own bus, and whether it is further down.
std::pair<bool, bool> route(u32 buses, u32 address) {
    const u64 wanted = bus.get(address);
    return {wanted == secondary_bus.get(buses),
            wanted > secondary_bus.get(buses) && wanted <= subordinate_bus.get(buses)};
}

u32 held_in_capabilities(Function& bridge, u8 offset) {
    for (const HeldBits held : {power_state, link_disable, slot_power}) {
        if (const u8 at = find(bridge, held.capability); at != 0 && at + held.offset == offset) {
            return held.bits;
        }
    }
    return 0;
}

u32 held_bits(Function& bridge, u8 offset) {
    switch (offset) {
    case command_register:
        return decode_ports | decode_memory;
    case port_window_register:
        return low_bits(16);
    case control_register:
        return secondary_reset;
    default:
        return other_window_registers.contains(offset) ? ~u32{0}
                                                       : held_in_capabilities(bridge, offset);
    }
}

} // namespace

bool reroutes(Function& bridge, Change change, u32 address) {
    if ((change.offset & address_register) != buses_register || !may_lead_to(bridge, address)) {
        return false;
    }
    const u32 buses = bridge.read(buses_register);
    return route(buses, address) != route(change.applied_to(buses_register, buses), address);
}

Change without_cutting_off(Function& bridge, Change change, u32 address) {
    if (may_lead_to(bridge, address) &&
        route(bridge.read(buses_register), address) != std::pair{false, false}) {
        const u8 offset = change.offset & address_register;
        const unsigned shift = 8U * (change.offset - offset);
        const u32 held = held_bits(bridge, offset) >> shift;
        change.value = (change.value & ~held) | (bridge.read(offset) >> shift & held);
    }
    return change;
}

} // namespace uw::pci

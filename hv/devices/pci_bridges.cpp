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

constexpr u8 capabilities_register = 0x34;
constexpr unsigned max_capabilities = 48;
constexpr BitField capability_id{0, 8};
constexpr BitField next_capability{8, 8};

struct HeldBits {
    u8 capability;
    u8 offset;
    u32 bits;
};
constexpr HeldBits power_state{0x01, 0x04, 0x3};
constexpr HeldBits link_disable{0x10, 0x10, bit(4)};
constexpr HeldBits slot_power{0x10, 0x18, bit(10)};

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
    u8 at = bridge.read(capabilities_register) & address_register;
    for (unsigned count = 0; at != 0 && count < max_capabilities; ++count) {
        const u32 head = bridge.read(at);
        for (const HeldBits held : {power_state, link_disable, slot_power}) {
            if (capability_id.get(head) == held.capability && at + held.offset == offset) {
                return held.bits;
            }
        }
        at = next_capability.get(head) & address_register;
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

#include "hv/devices/pci_guard.hpp"

#include "hv/x86/instructions.hpp"

namespace uw {
namespace {

using namespace pci;

constexpr Range all_ports{address_ports.start, address_ports.size + data_ports.size};

} // namespace

PortDevice::Claims PciGuard::claims() const {
    Claims claims;
    claims.push_back(all_ports);
    return claims;
}

std::optional<u32> PciGuard::read(CpuId, Port port) {
    if (!all_ports.overlaps(port.range())) {
        return std::nullopt;
    }
    const Locked locked(lock_);
    return x86::in(port.number, port.size);
}

bool PciGuard::write(CpuId cpu, Port port, u32 value) {
    if (!all_ports.overlaps(port.range())) {
        return false;
    }
    const Locked locked(lock_);
    if (data_ports.contains(port.range())) {
        write_data(cpu, port, value);
    } else if (address_ports.contains(port.range())) {
        x86::out(port.number, value, port.size);
    } // A write that straddles an edge is no valid cycle, and part of it might dodge the rules.
    return true;
}

void PciGuard::write_data(CpuId cpu, Port port, u32 value) {
    const u32 address = x86::in(address_ports.start, address_ports.size);
    if ((address & address_enabled) == 0) {
        x86::out(port.number, value, port.size);
        return;
    }
    PortFunction function(address);
    const u8 offset = (address & address_register) + (port.number - data_ports.start);
    const auto write = [&] { return rules_.write(function, offset, value, port.size); };
    if (!ide_.configure(function, {offset, port.size, value}, write)) {
        reporter_.alert(cpu, AlertKind::device_overlap,
                        "the guest tried to move a PCI device over the hypervisor's memory or port",
                        (address & address_function) | offset);
    }
    x86::out(address_ports.start, address, address_ports.size);
}

} // namespace uw

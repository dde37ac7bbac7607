#include "hv/devices/ports.hpp"

#include "hv/x86/instructions.hpp"

namespace uw {

void Ports::add(PortDevice& device) {
    devices_.push_back(&device);
    for (const Range claim : device.claims()) {
        trap(claim);
    }
}

void Ports::trap(Range ports) {
    for (u64 port = ports.start; port < ports.end(); ++port) {
        backend_.trap_port(port);
    }
}

bool Ports::is_claimed(Range ports) const {
    return std::ranges::any_of(devices_, [&](const PortDevice* device) {
        return std::ranges::any_of(device->claims(),
                                   [&](Range claim) { return claim.overlaps(ports); });
    });
}

u32 Ports::read(CpuId cpu, Port port) {
    for (PortDevice* device : devices_) {
        if (const auto value = device->read(cpu, port)) {
            return *value;
        }
    }
    return x86::in(port.number, port.size);
}

void Ports::write(CpuId cpu, Port port, u32 value) {
    for (PortDevice* device : devices_) {
        if (device->write(cpu, port, value)) {
            return;
        }
    }
    x86::out(port.number, value, port.size);
}

} // namespace uw

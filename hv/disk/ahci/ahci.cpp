#include "hv/disk/ahci/ahci.hpp"

namespace uw::disk::ahci {

u32 Ahci::ports_of(Hardware& hardware, u64 size) {
    const u64 room = (std::max<u64>(size, host::first_port) - host::first_port) / host::port_size;
    return hardware.read(host::implemented) & low_bits(std::min<u64>(room, max_ports));
}

u32 Ahci::with_drives(Hardware& hardware, u32 ports) {
    u32 found = 0;
    for (; ports != 0; ports &= ports - 1) {
        const u32 port = std::countr_zero(ports);
        const u32 link =
            hardware.read(host::first_port + port * host::port_size + reg::link_status);
        found |= (link & link_up) != 0 ? bit(port) : 0;
    }
    return found;
}

template <class Visit>
void Ahci::for_each_port(Visit visit) {
    for (u32 rest = shown_; rest != 0; rest &= rest - 1) {
        visit(*ports_[std::countr_zero(rest)], rest & -rest);
    }
}

Port* Ahci::port_at(u32 offset) const {
    const u32 number = (offset - host::first_port) / host::port_size;
    return number < max_ports ? ports_[number] : nullptr;
}

u32 Ahci::read(u32 offset) {
    switch (offset) {
    case host::capabilities:
        return (hardware_.read(offset) &
                ~(host::enclosures | host::coalescing | host::multipliers)) |
               host::only_ahci;
    case host::control:
        return hardware_.read(offset) | host::ahci_enabled;
    case host::interrupts: {
        u32 pending = hardware_.read(offset);
        for_each_port([&](Port& port, u32 own) { pending |= port.is_interrupting() ? own : 0; });
        return pending;
    }
    case host::implemented:
        return shown_;
    case host::version:
        return hardware_.read(offset);
    default:
        Port* port = port_at(offset);
        return port != nullptr ? port->read(offset % host::port_size) : 0;
    }
}

void Ahci::write(u32 offset, u32 value) {
    if (offset == host::control) {
        hardware_.write(offset,
                        (value & (host::reset | host::interrupts_enabled)) | host::ahci_enabled);
        for_each_port(
            [&](Port& port, u32) { (value & host::reset) != 0 ? port.reset() : port.poll(); });
    } else if (offset == host::interrupts) {
        hardware_.write(offset, value);
    } else if (Port* port = port_at(offset)) {
        port->write(offset % host::port_size, value);
    }
}

void Ahci::reconfigured() {
    for_each_port([](Port& port, u32) { port.reconfigured(); });
}

} // namespace uw::disk::ahci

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
    const u32 value = x86::in(port.number, port.size);
    if (is_withholding_ && port.number == data_ports.start) [[unlikely]] {
        const u32 address = x86::in(address_ports.start, address_ports.size);
        const Function* function = withheld_at(address & address_function);
        if ((address & ~address_function) == (address_enabled | command_register) &&
            function != nullptr && function != &stranger_ && function->wants_bus) {
            return value | bus_master;
        }
    }
    return value;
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
    if (!configure(function, {offset, port.size, value})) {
        reporter_.alert(cpu, AlertKind::device_overlap,
                        "the guest tried to move a PCI device over the hypervisor's memory or port",
                        (address & address_function) | offset);
    }
    x86::out(address_ports.start, address, address_ports.size);
}

bool PciGuard::configure(pci::Function& function, Change change) {
    if (Function* kept =
            change.offset == command_register ? withheld_at(function.address()) : nullptr) {
        kept->wants_bus = (change.value & bus_master) != 0;
        change.value &= ~bus_master;
    }
    return ide_.configure(function, change, [&] {
        return rules_.write(function, change.offset, change.value, change.size);
    });
}

PciGuard::Function* PciGuard::withheld_at(u32 address) {
    if (!is_withholding_) {
        return nullptr;
    }
    Function* found = std::ranges::find(functions_, address, &Function::address);
    return found == functions_.end()               ? &stranger_
           : withheld_[found - functions_.begin()] ? found
                                                   : nullptr;
}

// The guest may be between its two accesses.
template <class Work>
void PciGuard::borrow_ports(Work work) {
    const Locked locked(lock_);
    u32 address = x86::in(address_ports.start, address_ports.size);
    work(address);
    x86::out(address_ports.start, address, address_ports.size);
}

void PciGuard::survey() {
    borrow_ports([&](u32) {
        functions_.clear();
        for_each_function([&](pci::Function& function) {
            const u8 kind = base_class.get(function.read(class_register));
            functions_.push_back(
                {function.address(), function.read(identity_register), kind, false});
        });
    });
}

void PciGuard::save(State& state) {
    borrow_ports([&](u32 address) {
        state.address = address;
        for (size_t index = 0; Function & each : functions_) {
            PortFunction function(each.address);
            const u32 command = function.read(command_register) & low_bits(8 * command_size);
            each.wants_bus = withheld_[index] ? each.wants_bus : (command & bus_master) != 0;
            State::Header& header = state.headers[index++];
            header.command = command | (each.wants_bus ? bus_master : 0);
            for (u8 offset = first_bar; u32 & bar : header.bars) {
                bar = function.read(std::exchange(offset, offset + sizeof bar));
            }
        }
    });
}

void PciGuard::restore(const State& state) {
    borrow_ports([&](u32& address) {
        address = state.address;
        for (size_t index = 0; const Function& each : functions_) {
            PortFunction function(each.address);
            const State::Header& header = state.headers[index++];
            for (u8 offset = first_bar; const u32 bar : header.bars) {
                if (function.read(offset) != bar) {
                    configure(function, {command_register, command_size, 0});
                    configure(function, {offset, sizeof bar, bar});
                }
                offset += sizeof bar;
            }
            if (withheld_at(each.address) != nullptr ||
                (function.read(command_register) & low_bits(8 * command_size)) != header.command) {
                configure(function, {command_register, command_size, header.command});
            }
        }
    });
}

void PciGuard::withhold_bus(const Set& withheld) {
    borrow_ports([&](u32) {
        for (size_t index = 0; index < functions_.size(); ++index) {
            if (withheld[index] == withheld_[index]) {
                continue;
            }
            Function& each = functions_[index];
            PortFunction function(each.address);
            const u32 command = function.read(command_register);
            each.wants_bus = withheld[index] ? (command & bus_master) != 0 : each.wants_bus;
            const u32 granted = each.wants_bus && !withheld[index] ? bus_master : 0;
            function.write(command_register, (command & ~bus_master) | granted, command_size);
        }
        withheld_ = withheld;
        is_withholding_ = withheld.any();
    });
}

} // namespace uw

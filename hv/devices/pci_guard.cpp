#include "hv/devices/pci_guard.hpp"

#include "hv/devices/pci_bridges.hpp"
#include "hv/x86/instructions.hpp"

namespace uw {
namespace {

using namespace pci;

constexpr Range all_ports{address_ports.start, address_ports.size + data_ports.size};

constexpr u8 status_register = command_register + command_size;
constexpr u32 signalled_abort = bit(11);

// Intel's host bridges have ECAM's address here, as PCIEXBAR.
constexpr u32 host_bridge = 0;
constexpr Range window_registers{0x60, 8};
constexpr u64 window_address = ~low_bits(26);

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
    if (!data_ports.overlaps(port.range()) || (!is_withholding_ && hidden_.empty())) {
        return value;
    }
    const u32 address = x86::in(address_ports.start, address_ports.size);
    if ((address & address_enabled) != 0 && is_hidden(address & address_function)) {
        return low_bits(8 * port.size);
    }
    const bool is_command = port.number == data_ports.start &&
                            (address & ~address_function) == (address_enabled | command_register);
    return value | (is_command ? bits_withheld_from(address & address_function) : 0);
}

u32 PciGuard::withheld_bits(u32 address) {
    const Locked locked(lock_);
    return bits_withheld_from(address);
}

u32 PciGuard::bits_withheld_from(u32 address) {
    const Function* function = withheld_at(address);
    return function != nullptr && function != &stranger_ && function->wants_bus ? bus_master : 0;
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
    write_for_guest(cpu, function, {offset, port.size, value});
    x86::out(address_ports.start, address, address_ports.size);
}

void PciGuard::write(CpuId cpu, pci::Function& function, Change change) {
    borrow_ports([&](u32) { write_for_guest(cpu, function, change); }); // A mediator may use them.
}

void PciGuard::write_for_guest(CpuId cpu, pci::Function& function, Change change) {
    if (is_hidden(function.address())) {
        return;
    }
    for (const u32 address : hidden_) {
        change = without_cutting_off(function, change, address);
    }
    const auto refuse = [&](std::string_view detail) {
        reporter_.alert(cpu, AlertKind::device_overlap, detail, function.address() | change.offset);
    };
    if (takes_away(function, change)) {
        refuse("the guest tried to move a PCI bus or window that the hypervisor depends on");
    } else if (!configure(function, change)) {
        refuse("the guest tried to move a PCI device over the hypervisor's memory or port");
    }
}

bool PciGuard::takes_away(pci::Function& function, Change change) const {
    if (holds_window_ && function.address() == host_bridge &&
        window_registers.contains(change.offset)) {
        const u8 offset = change.offset & address_register;
        const u32 contents = function.read(offset);
        return change.applied_to(offset, contents) != contents;
    }
    const auto is_rerouted = [&](u32 address) { return reroutes(function, change, address); };
    return std::ranges::any_of(pinned_, is_rerouted) || std::ranges::any_of(hidden_, is_rerouted);
}

bool PciGuard::configure(pci::Function& function, Change change) {
    if (Function* kept =
            change.offset == command_register ? withheld_at(function.address()) : nullptr) {
        kept->wants_bus = (change.value & bus_master) != 0;
        change.value &= ~bus_master;
    }
    return controllers_.configure(function, change, [&](Change each) {
        return rules_.write(function, each.offset, each.value, each.size);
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

template <class Work>
void PciGuard::borrow_ports(Work work) {
    const Locked locked(lock_);
    BorrowedPorts ports;
    work(ports.address);
}

void PciGuard::pin_mediated(const disk::Disks& disks) {
    for_each_function([&](pci::Function& function) {
        if (disks.is_mediated(function.address())) {
            pinned_.push_back(function.address());
        }
    });
}

void PciGuard::hide(u32 address) {
    hidden_.push_back(address);
}

void PciGuard::hold_window_at(u64 origin) {
    PortFunction bridge(host_bridge);
    const u64 upper = bridge.read(window_registers.start + sizeof(u32));
    holds_window_ |=
        ((upper << 32 | bridge.read(window_registers.start)) & window_address) == origin;
}

bool PciGuard::take_abort(u32 address) {
    bool has_aborted = false;
    borrow_ports([&](u32) {
        PortFunction function(address);
        has_aborted = (function.read(command_register) >> 8 * command_size & signalled_abort) != 0;
        if (has_aborted) {
            function.write(status_register, signalled_abort, sizeof(u16));
        }
    });
    return has_aborted;
}

void PciGuard::survey() {
    borrow_ports([&](u32) {
        functions_.clear();
        for_each_function([&](pci::Function& function) {
            const u8 kind = base_class.get(function.read(class_register));
            if (!is_hidden(function.address())) {
                functions_.push_back(
                    {function.address(), function.read(identity_register), kind, false});
            }
        });
    });
}

void PciGuard::save(State& state) {
    borrow_ports([&](u32 address) {
        state.address = address;
        for (size_t index = 0; Function & each : functions_) {
            PortFunction function(each.address);
            const u32 command = command_of(function);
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
            if (withheld_at(each.address) != nullptr || command_of(function) != header.command) {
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

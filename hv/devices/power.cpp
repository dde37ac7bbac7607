#include "hv/devices/power.hpp"

#include "hv/devices/pci.hpp"
#include "hv/hypervisor.hpp"
#include "hv/x86/instructions.hpp"

namespace uw {
namespace {

// All that matters here is in the upper byte of the PM1 registers (ACPI 6.5, section 4.8.3).
constexpr BitField sleep_type{2, 3};
constexpr u32 sleep_enable = bit(5);
constexpr u32 wake_status = bit(7);

constexpr u16 reset_control_port = 0xcf9;
constexpr u32 reset_now = bit(2);
constexpr u32 reset_whole_system = bit(1);
constexpr u16 keyboard_data_port = 0x60;
constexpr u16 keyboard_command_port = 0x64;
constexpr u8 keyboard_write_output = 0xd1; // The next byte of data sets the lines.
constexpr u32 keyboard_no_reset = bit(0);
constexpr u32 keyboard_pulse_reset = 0xfe;
constexpr u32 other_keyboard_lines = 0x0e; // They may be pulsed along with it.
constexpr u16 system_control_port = 0x92;
constexpr u32 fast_reset = bit(0);

constexpr std::array byte_ports{reset_control_port, keyboard_data_port, keyboard_command_port,
                                system_control_port};

// The chipset splits any such access into bytes, but for the one that sets PCI's address.
bool is_wider_than_its_port(Port port) {
    const bool sets_pci_address = port.range().contains(pci::address_ports);
    return port.size > 1 && !sets_pci_address &&
           std::ranges::any_of(byte_ports, [&](u16 each) { return port.range().contains(each); });
}

bool is_reset(Port port, u32 value) {
    return (port.number == reset_control_port && (value & reset_now) != 0) ||
           (port.number == system_control_port && (value & fast_reset) != 0);
}

// Where an access has the upper byte of the register at `base`, if it has it.
std::optional<BitField> upper_byte(Port port, u16 base) {
    if (base == 0 || !port.range().contains(base + 1U)) {
        return std::nullopt;
    }
    return BitField{8 * (base + 1U - port.number), 8};
}

} // namespace

PortDevice::Claims Power::claims() const {
    const UwPower& acpi = hypervisor_.boot.power;
    Claims claims;
    for (const u16 port : byte_ports) {
        claims.push_back({port, 1});
    }
    for (const u16 base :
         {acpi.control_port[0], acpi.control_port[1], acpi.status_port[0], acpi.status_port[1]}) {
        if (base != 0) {
            claims.push_back({base + 1U, 1});
        }
    }
    return claims;
}

std::optional<u32> Power::read(CpuId, Port port) {
    for (const u16 base : hypervisor_.boot.power.status_port) {
        if (const auto byte = upper_byte(port, base); byte && woken_) {
            return x86::in(port.number, port.size) | byte->place(wake_status);
        }
    }
    return std::nullopt;
}

// The controller itself never sees the reset, so it is left in order if that is withheld.
bool Power::resets_by_keyboard(Port port, u8 value) {
    const Locked locked(keyboard_lock_);
    const bool is_command = port.number == keyboard_command_port;
    if (is_command && (value | other_keyboard_lines) == keyboard_pulse_reset) {
        return true;
    }
    const bool sets_lines =
        std::exchange(awaits_lines_, is_command && value == keyboard_write_output) && !is_command;
    x86::out(port.number, sets_lines ? value | keyboard_no_reset : value);
    return sets_lines && (value & keyboard_no_reset) == 0;
}

void Power::write_each_byte(CpuId cpu, Port port, u32 value) {
    for (unsigned index = 0; index < port.size; ++index) {
        hypervisor_.ports.write(cpu, {static_cast<u16>(port.number + index), 1},
                                static_cast<u8>(value >> (8 * index)));
    }
}

bool Power::write(CpuId cpu, Port port, u32 value) {
    if (is_wider_than_its_port(port)) {
        write_each_byte(cpu, port, value);
        return true;
    }
    if ((port.number | (keyboard_data_port ^ keyboard_command_port)) == keyboard_command_port) {
        if (resets_by_keyboard(port, value)) {
            reset(cpu, "reset");
        }
        return true;
    }
    if (is_reset(port, value)) {
        if (!is_withheld(cpu, "reset")) {
            write_after_goodbye(cpu, "reset", port, value);
        }
        return true;
    }
    const UwPower& acpi = hypervisor_.boot.power;
    for (const size_t block : {0, 1}) {
        const auto status = upper_byte(port, acpi.status_port[block]);
        if (status && (status->get(value) & wake_status) != 0) {
            woken_ = false;
        }
        const auto control = upper_byte(port, acpi.control_port[block]);
        if (!control || (control->get(value) & sleep_enable) == 0) {
            continue;
        }
        if ((acpi.off_types[block] & bit(sleep_type.get(control->get(value)))) != 0) {
            write_after_goodbye(cpu, "power-off", port, value);
        } else {
            woken_ = true;
            hypervisor_.reporter.alert(cpu, AlertKind::sleep_withheld,
                                       "the guest tried to sleep, and was woken at once");
        }
        return true;
    }
    return false;
}

void Power::write_after_goodbye(CpuId cpu, std::string_view cause, Port port, u32 value) {
    hypervisor_.doorbells.stop_the_world(cpu, [&] {
        hypervisor_.say_goodbye(cpu, cause);
        x86::out(port.number, value, port.size);
    });
}

bool Power::is_withheld(CpuId cpu, std::string_view cause) {
    return std::ranges::any_of(hypervisor_.services, [&](Service* service) {
        return service->withholds_reset(cpu, cause);
    });
}

void Power::reset(CpuId cpu, std::string_view cause) {
    if (is_withheld(cpu, cause)) {
        return;
    }
    hypervisor_.doorbells.stop_the_world(cpu, [&] {
        hypervisor_.say_goodbye(cpu, cause);
        x86::out(reset_control_port, reset_whole_system);
        x86::out(reset_control_port, reset_whole_system | reset_now);
        x86::out(keyboard_command_port, keyboard_pulse_reset);
        x86::halt_forever();
    });
}

} // namespace uw

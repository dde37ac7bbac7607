#include "hv/devices/com_ports.hpp"

#include "hv/x86/instructions.hpp"

namespace uw {
namespace {

constexpr std::array<u16, 4> usual_bases{0x3f8, 0x2f8, 0x3e8, 0x2e8};

// The PC16550D data sheet, section 8.
constexpr u16 interrupt_enable = 1;
constexpr u16 line_control = 3;
constexpr u16 modem_control = 4;
constexpr u8 show_divisor = bit(7); // In the first two registers.
constexpr u8 no_port = 0xff;

} // namespace

void ComPorts::save(Range link) {
    for (size_t index = 0; const u16 base : usual_bases) {
        Settings& port = ports_[index++];
        port = {};
        if (link.contains(base) || x86::in(base + modem_control) == no_port) {
            continue;
        }
        port.base = base;
        port.modem = x86::in(base + modem_control);
        port.line = x86::in(base + line_control);
        x86::out(base + line_control, port.line | show_divisor);
        port.divisor = {static_cast<u8>(x86::in(base)), static_cast<u8>(x86::in(base + 1))};
        x86::out(base + line_control, port.line & ~show_divisor);
        port.interrupts = x86::in(base + interrupt_enable);
        x86::out(base + line_control, port.line);
    }
}

// With its interrupts off and on again, a port raises those that are due.
void ComPorts::restore() const {
    for (const Settings& port : ports_) {
        if (port.base == 0) {
            continue;
        }
        x86::out(port.base + line_control, port.line | show_divisor);
        x86::out(port.base, port.divisor[0]);
        x86::out(port.base + 1, port.divisor[1]);
        x86::out(port.base + line_control, port.line & ~show_divisor);
        x86::out(port.base + interrupt_enable, 0);
        x86::out(port.base + modem_control, port.modem);
        x86::out(port.base + interrupt_enable, port.interrupts);
        x86::out(port.base + line_control, port.line);
    }
}

} // namespace uw

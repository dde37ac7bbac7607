#include "hv/devices/com_ports.hpp"

#include "hv/x86/instructions.hpp"

namespace uw {
namespace {

constexpr std::array<u16, 4> usual_bases{0x3f8, 0x2f8, 0x3e8, 0x2e8};

// The PC16550D data sheet, section 8.
constexpr u16 interrupt_enable = 1;
constexpr u16 interrupt_identity = 2;
constexpr u8 fifos_are_on = bit(7);
constexpr BitField interrupt_cause{0, 4};
constexpr u8 transmitter_is_empty = 2;
constexpr u16 fifo_control = 2;
constexpr u8 fifos_on = bit(0);
constexpr u16 line_control = 3;
constexpr u16 modem_control = 4;
constexpr u16 scratch = 7;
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
        port.scratch = x86::in(base + scratch);
        const u8 identity = x86::in(base + interrupt_identity);
        port.has_fifos_on = (identity & fifos_are_on) != 0;
        if (interrupt_cause.get(identity) == transmitter_is_empty) { // The read took that back.
            x86::out(base + interrupt_enable, 0);
            x86::out(base + interrupt_enable, port.interrupts);
        }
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
        // A write would replace the trigger level too, which cannot be read.
        if (((x86::in(port.base + interrupt_identity) & fifos_are_on) != 0) != port.has_fifos_on) {
            x86::out(port.base + fifo_control, port.has_fifos_on ? fifos_on : 0);
        }
        x86::out(port.base + scratch, port.scratch);
        x86::out(port.base + modem_control, port.modem);
        x86::out(port.base + interrupt_enable, port.interrupts);
        x86::out(port.base + line_control, port.line);
    }
}

} // namespace uw

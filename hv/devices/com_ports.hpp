// The settings of the guest's own serial ports, COM1 to COM4. A driver keeps copies of them, and
// would wait for ever for an interrupt that it believes to be on.
#pragma once

#include "hv/base/address.hpp"

#include <array>

namespace uw {

class ComPorts {
public:
    // It leaves the link's ports alone.
    void save(Range link);
    void restore() const;

private:
    struct Settings {
        u16 base = 0; // 0 if there is no such port.
        u8 interrupts = 0;
        u8 line = 0;
        u8 modem = 0;
        u8 scratch = 0;
        bool has_fifos_on = false;
        std::array<u8, 2> divisor{};
    };

    std::array<Settings, 4> ports_{};
};

} // namespace uw

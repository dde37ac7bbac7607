// A BAR for memory (PCI Local Bus 3.0, section 6.2.5.1).
#pragma once

#include "hv/devices/pci.hpp"

namespace uw::disk {

class Bar {
public:
    Bar(pci::Function& function, unsigned number)
        : offset_(pci::first_bar + number * sizeof(u32)),
          is_wide_((function.read(offset_) & wide) != 0) {}

    Range registers() const { return {offset_, is_wide_ ? sizeof(u64) : sizeof(u32)}; }

    u64 address(pci::Function& function) const {
        const u64 upper = is_wide_ ? function.read(offset_ + sizeof(u32)) : 0;
        return (upper << 32 | function.read(offset_)) & ~flags;
    }

    // These two are for a function that does not decode.
    void move(pci::Function& function, u64 address) const {
        function.write(offset_, address, sizeof(u32));
        if (is_wide_) {
            function.write(offset_ + sizeof(u32), address >> 32, sizeof(u32));
        }
    }

    u64 measure(pci::Function& function) const {
        const u64 before = address(function);
        move(function, ~flags);
        const u64 settable = address(function);
        move(function, before);
        return settable & -settable;
    }

private:
    static constexpr u32 wide = bit(2);
    static constexpr u64 flags = low_bits(4);

    u8 offset_;
    bool is_wide_;
};

} // namespace uw::disk

// What the mediators read in a function's configuration space (PCI Local Bus 3.0, chapter 6).
#pragma once

#include "hv/devices/pci.hpp"

namespace uw::disk::header {

inline constexpr u32 decodes_ports = bit(0);
inline constexpr u32 decodes_memory = bit(1);

enum class Capability : u8 { power = 0x01, msi = 0x05, msi_x = 0x11, sata = 0x12 };

// Its offset, or 0.
inline u8 find(pci::Function& function, Capability wanted) {
    constexpr u8 first_link = 0x34;
    constexpr unsigned most = 48;
    u8 offset = function.read(first_link) & pci::address_register;
    for (unsigned count = 0; offset != 0 && count < most; ++count) {
        const u32 start = function.read(offset);
        if (static_cast<u8>(start) == static_cast<u8>(wanted)) {
            return offset;
        }
        offset = start >> 8 & pci::address_register;
    }
    return 0;
}

inline u32 command_of(pci::Function& function) {
    return function.read(pci::command_register) & low_bits(8 * pci::command_size);
}

// A BAR for memory.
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

} // namespace uw::disk::header

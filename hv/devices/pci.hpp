// PCI's configuration space, by way of its two ports (PCI Local Bus 3.0, section 3.2.2.3.2).
#pragma once

#include "hv/base/address.hpp"

#include <array>

namespace uw::pci {

inline constexpr Range address_ports{0xcf8, 4};
inline constexpr Range data_ports{0xcfc, 4};

// The fields of the address port.
inline constexpr u32 address_enabled = bit(31);
inline constexpr u32 address_function = 0x00ff'ff00;
inline constexpr u32 address_register = 0xfc;

// Those of a function's address. The ports reach only segment 0.
inline constexpr BitField requester{8, 16}; // How the function signs its own accesses.
inline constexpr BitField bus{16, 8};
inline constexpr BitField segment{24, 8};

// As lspci has it: "00:1f.2".
std::array<char, 7> name_of(u32 address);

inline constexpr u8 identity_register = 0x00;
inline constexpr u8 command_register = 0x04;
inline constexpr unsigned command_size = 2; // The status follows, and writing that clears it.
inline constexpr u32 decode_ports = bit(0);
inline constexpr u32 decode_memory = bit(1);
inline constexpr u32 bus_master = bit(2);
inline constexpr u8 class_register = 0x08;
inline constexpr BitField base_class{24, 8};
inline constexpr BitField full_class{16, 16};
inline constexpr u8 header_register = 0x0c;
inline constexpr BitField header_type{16, 7};
inline constexpr u64 bridge_header = 1;
inline constexpr u8 first_bar = 0x10;

// One function's configuration space. An access does not cross a 32-bit register.
class Function {
public:
    virtual u32 address() const = 0; // Its bus, device and function, as the address port has them.
    virtual u32 read(u8 offset) = 0; // The whole register.
    virtual void write(u8 offset, u32 value, unsigned size) = 0;

protected:
    ~Function() = default;
};

inline u32 command_of(Function& function) {
    return function.read(command_register) & low_bits(8 * command_size);
}

enum class Capability : u8 { power = 0x01, msi = 0x05, express = 0x10, msi_x = 0x11, sata = 0x12 };

// Its offset, or 0 (section 6.7).
inline u8 find(Function& function, Capability wanted) {
    constexpr u8 first_link = 0x34;
    constexpr unsigned most = 48;
    u8 offset = function.read(first_link) & address_register;
    for (unsigned count = 0; offset != 0 && count < most; ++count) {
        const u32 start = function.read(offset);
        if (static_cast<u8>(start) == static_cast<u8>(wanted)) {
            return offset;
        }
        offset = start >> 8 & address_register;
    }
    return 0;
}

// Puts the address port back at its end, since the guest may be between its two accesses.
class [[nodiscard]] BorrowedPorts {
public:
    BorrowedPorts();
    ~BorrowedPorts();
    BorrowedPorts(const BorrowedPorts&) = delete;
    BorrowedPorts& operator=(const BorrowedPorts&) = delete;

    u32 address;
};

// It leaves the address port changed.
class PortFunction final : public Function {
public:
    explicit PortFunction(u32 address) : address_(address & ~address_register) {}

    u32 address() const override { return address_ & address_function; }
    u32 read(u8 offset) override;
    void write(u8 offset, u32 value, unsigned size) override;

    bool exists();
    bool has_siblings();

private:
    void select(u8 offset) const;

    u32 address_;
};

// A write that has yet to be made.
struct Change {
    u8 offset = 0;
    unsigned size = 0;
    u32 value = 0;

    u32 applied_to(u8 register_offset, u32 contents) const {
        const BitField written{8U * (offset % 4), 8 * size};
        return (offset & address_register) != register_offset
                   ? contents
                   : (contents & ~written.mask()) | (written.place(value) & written.mask());
    }
};

// While nobody else uses the ports.
template <class Visit>
void for_each_function(Visit visit) {
    constexpr u32 function_step = 0x100;
    constexpr u32 device_step = 8 * function_step;
    for (u32 device = 0; device <= address_function; device += device_step) {
        const u32 end =
            device + (PortFunction(device).has_siblings() ? device_step : function_step);
        for (u32 address = device; address < end; address += function_step) {
            if (PortFunction function(address); function.exists()) {
                visit(function);
            }
        }
    }
}

} // namespace uw::pci

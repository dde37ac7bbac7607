#include "hv/devices/pci.hpp"

#include "hv/x86/instructions.hpp"

namespace uw::pci {
namespace {

constexpr u16 no_vendor = 0xffff;
constexpr u32 several_functions = bit(23);

} // namespace

std::array<char, 7> name_of(u32 address) {
    const auto digit = [&](BitField field) { return "0123456789abcdef"[field.get(address)]; };
    return {digit({20, 4}), digit({16, 4}), ':', digit({15, 1}), digit({11, 4}), '.',
            digit({8, 3})};
}

BorrowedPorts::BorrowedPorts() : address(x86::in(address_ports.start, address_ports.size)) {}

BorrowedPorts::~BorrowedPorts() {
    x86::out(address_ports.start, address, address_ports.size);
}

u32 PortFunction::read(u8 offset) {
    select(offset);
    return x86::in(data_ports.start, data_ports.size);
}

void PortFunction::write(u8 offset, u32 value, unsigned size) {
    select(offset);
    x86::out(data_ports.start + offset % data_ports.size, value, size);
}

bool PortFunction::exists() {
    return static_cast<u16>(read(identity_register)) != no_vendor;
}

bool PortFunction::has_siblings() {
    return exists() && (read(header_register) & several_functions) != 0;
}

void PortFunction::select(u8 offset) const {
    x86::out(address_ports.start, address_ | address_enabled | (offset & address_register),
             address_ports.size);
}

} // namespace uw::pci

#include "hv/devices/pci_bars.hpp"

#include <algorithm>

namespace uw {
namespace {

constexpr unsigned register_size = 4;

using pci::command_register, pci::command_size, pci::decode_memory, pci::decode_ports,
    pci::header_register, pci::header_type;

struct Header {
    u8 bars_end;
    u8 rom;
};
// By header type: a device, a bridge, a CardBus bridge.
constexpr std::array headers{Header{0x28, 0x30}, Header{0x18, 0x38}, Header{0x14, 0}};

constexpr u32 bar_is_ports = bit(0);
constexpr u32 bar_is_wide = bit(2);
constexpr u64 port_address = 0xfffc;
constexpr u64 memory_address = ~low_bits(4);
constexpr u64 rom_address = 0xffff'f800;
constexpr u64 rom_enabled = bit(0);

struct Bar {
    u8 offset;
    bool wide; // It takes two registers.
    u32 decode;
    u64 address_mask;

    Range registers() const { return {offset, wide ? 2 * register_size : register_size}; }
    bool is_off(u64 contents) const {
        return address_mask == rom_address && (contents & rom_enabled) == 0;
    }
};

StaticVector<Bar, 7> bars_of(pci::Function& function) {
    StaticVector<Bar, 7> bars;
    const u64 type = header_type.get(function.read(header_register));
    if (type >= headers.size()) {
        return bars;
    }
    const Header header = headers[type];
    for (u8 offset = pci::first_bar; offset < header.bars_end;) {
        const u32 value = function.read(offset);
        const bool wide = (value & bar_is_wide) != 0 && offset + register_size < header.bars_end;
        const Bar bar = (value & bar_is_ports) != 0
                            ? Bar{offset, false, decode_ports, port_address}
                            : Bar{offset, wide, decode_memory, memory_address};
        bars.push_back(bar);
        offset = bar.registers().end();
    }
    if (header.rom != 0) {
        bars.push_back({header.rom, false, decode_memory, rom_address});
    }
    return bars;
}

u64 read_bar(pci::Function& function, const Bar& bar) {
    const u64 upper = bar.wide ? function.read(bar.offset + register_size) : 0;
    return upper << 32 | function.read(bar.offset);
}

void write_bar(pci::Function& function, const Bar& bar, u64 value) {
    function.write(bar.offset, value, register_size);
    if (bar.wide) {
        function.write(bar.offset + register_size, value >> 32, register_size);
    }
}

// What the BAR would claim if it held `value`. Finding its size means writing to it, so the
// function does not decode meanwhile.
Range claim_of(pci::Function& function, const Bar& bar, u64 value) {
    const u32 command = function.read(command_register);
    const u64 current = read_bar(function, bar);
    function.write(command_register, command & ~bar.decode, command_size);
    write_bar(function, bar, bar.decode == decode_ports ? ~u64{0} : bar.address_mask);
    const u64 settable = read_bar(function, bar) & bar.address_mask;
    write_bar(function, bar, current);
    function.write(command_register, command, command_size);
    return {value & settable, settable & -settable};
}

} // namespace

// Registers lie near 4 GiB, where a large BAR passes as it is sized, with its decoding off.
bool PciBarRules::is_protected(Range addresses, bool decodes) const {
    const auto is_covered = [&](Range each) { return each.overlaps(addresses); };
    return memory_.is_ours(addresses) || (decodes && std::ranges::any_of(registers_, is_covered));
}

bool PciBarRules::write(pci::Function& function, u8 offset, u32 value, unsigned size) const {
    const u32 command = function.read(command_register);
    const bool decodes = ((offset == command_register ? value : command) & decode_memory) != 0;
    const auto intrudes = [&](const Bar& bar, u64 contents) {
        const Range claim = claim_of(function, bar, contents);
        return bar.decode == decode_ports ? ports_.overlaps(claim) : is_protected(claim, decodes);
    };
    const auto bars = bars_of(function);

    if (offset == command_register) {
        const u32 switched_on = value & ~command;
        if (std::ranges::any_of(bars, [&](const Bar& bar) {
                const u64 contents = read_bar(function, bar);
                return (switched_on & bar.decode) != 0 && !bar.is_off(contents) &&
                       intrudes(bar, contents);
            })) {
            return false;
        }
    }
    for (const Bar& bar : bars) {
        if (!bar.registers().contains(offset)) {
            continue;
        }
        const BitField written{8U * (offset - bar.offset), 8 * size};
        const u64 contents =
            (read_bar(function, bar) & ~written.mask()) | (written.place(value) & written.mask());
        // While it does not decode, a BAR may be unassigned or half written: the check comes when
        // decoding is switched on. Any other bad value is refused at once.
        const bool in_transit =
            (command & bar.decode) == 0 && (bar.wide || (contents & bar.address_mask) == 0);
        if (!in_transit && !bar.is_off(contents) && intrudes(bar, contents)) {
            return false;
        }
    }
    function.write(offset, value, size);
    return true;
}

} // namespace uw

#include "hv/disk/pci/attachment.hpp"

#include "hv/x86/cpuid.hpp"

namespace uw::disk {
namespace {

using header::command_of, header::decodes_memory, header::decodes_ports;
using pci::command_register, pci::command_size;

constexpr u8 power_control = 4; // Within its capability.
constexpr u32 power_state = low_bits(2);

// Serial ATA's capability may be followed by an index and a data register (AHCI 1.3.1,
// section 2.4).
constexpr u8 sata_locator = 4;
constexpr u32 within_configuration = 0xf;
constexpr Range sata_pair{8, 8};

u8 find_sata_pair(pci::Function& function) {
    const u8 sata = header::find(function, header::Capability::sata);
    const bool has_pair = sata != 0 && (function.read(sata + sata_locator) &
                                        within_configuration) == within_configuration;
    return has_pair ? sata : 0;
}

// Ports are another way to the registers, and the hypervisor needs the bus even when the guest has
// shut its driver down.
u32 tamed(u32 command) {
    return (command | pci::bus_master) & ~decodes_ports;
}

} // namespace

Attachment::Attachment(const Surroundings& surroundings, Mmio& mmio, HostSpace& space, u64 window,
                       pci::Function& function, unsigned bar)
    : disks_(surroundings.disks), map_(surroundings.memory.map()), mmio_(mmio),
      window_(space, {window, largest_bar}, surroundings.this_cpu), function_(function.address()),
      bar_(function, bar), power_(header::find(function, header::Capability::power)),
      sata_(find_sata_pair(function)),
      messages_(function, map_,
                {space, {window + largest_bar, largest_bar}, surroundings.this_cpu}),
      unemulated_(messages_.parts_in(bar)) {}

bool Attachment::open(pci::Function& function) {
    const u32 command = command_of(function);
    function.write(command_register, command & ~decodes_memory, command_size);
    place_.size = bar_.measure(function);
    const u64 address = bar_.address(function);
    const bool is_claimed = place_.size != 0 && place_.size <= largest_bar && address != 0 &&
                            window_.prepare() && claim(address) && is_present_;
    function.write(command_register, command | (is_claimed ? decodes_memory | pci::bus_master : 0),
                   command_size);
    return is_claimed && read(0) != absent;
}

void Attachment::connect(pci::Function& function, Controller& controller) {
    function.write(command_register, tamed(command_of(function)), command_size);
    controller_ = &controller;
}

// No CPU can reach an address as high as that of a BAR which is being measured.
bool Attachment::claim(u64 address) {
    if (is_present_ && address == place_.start) {
        return true;
    }
    release();
    if (address >= bit(std::min(x86::physical_address_bits(), PageTable::address_bits))) {
        return true;
    }
    place_.start = address;
    const Range pages = pages_around(place_);
    is_present_ =
        !map_.touches_ram(pages) && window_.show(pages) && mmio_.trap(*this, pages, Access::all);
    return is_present_;
}

void Attachment::release() {
    if (std::exchange(is_present_, false)) {
        mmio_.untrap(*this, pages_around(place_));
    }
}

bool Attachment::configure(pci::Function& function, pci::Change change,
                           ConfigurationWriter& writer) {
    if (sata_ != 0 && sata_pair.contains(change.offset - sata_)) {
        return true;
    }
    if (power_ != 0 && change.offset == power_ + power_control) {
        change.value &= ~power_state;
    }
    const bool moves =
        bar_.registers().contains(change.offset) && (command_of(function) & decodes_memory) != 0;
    const bool done = change.offset == command_register ? set_command(function, change, writer)
                      : moves                           ? move(function, change, writer)
                                                        : writer.write(change);
    // A reset of the function takes it off the bus too.
    if ((command_of(function) & decodes_memory) == 0) {
        release();
    }
    controller_->reconfigured();
    return done;
}

// The registers are trapped before the controller answers there.
bool Attachment::set_command(pci::Function& function, pci::Change change,
                             ConfigurationWriter& writer) {
    change.value = tamed(change.value);
    if ((change.value & decodes_memory) != 0 && !claim(bar_.address(function))) {
        function.write(command_register, command_of(function) & ~decodes_memory, command_size);
        return false;
    }
    return writer.write(change);
}

// Only the function knows which bits of an address it keeps, so it is off the bus until that is
// seen.
bool Attachment::move(pci::Function& function, pci::Change change, ConfigurationWriter& writer) {
    const pci::Change command{command_register, command_size, command_of(function)};
    const u64 before = bar_.address(function);
    function.write(command_register, command.value & ~decodes_memory, command_size);
    if (writer.write(change) && set_command(function, command, writer)) {
        return true;
    }
    bar_.move(function, before);
    set_command(function, command, writer);
    return false;
}

u32 Attachment::read(u32 offset) {
    const u64 address = place_.start + offset;
    return !is_present_             ? absent
           : controller_ == nullptr ? *pointer_to<volatile u32>(address)
                                    : window_.at<u32>(address);
}

void Attachment::write(u32 offset, u32 value) {
    if (const u64 address = place_.start + offset; is_present_) {
        (controller_ == nullptr ? *pointer_to<volatile u32>(address) : window_.at<u32>(address)) =
            value;
    }
}

// The rest is MSI-X, or another device's part of the same page.
bool Attachment::is_emulated(Range access) const {
    const Range part{access.start - place_.start, access.size};
    return place_.overlaps(access) &&
           std::ranges::none_of(unemulated_, [&](Range each) { return each.contains(part); });
}

u64 Attachment::read(CpuId, Range access) {
    const Locked locked(disks_.lock);
    if (!is_present_ || !pages_around(place_).contains(access) || access.start % access.size != 0) {
        return ~u64{0};
    }
    const bool emulates = is_emulated(access);
    if (!emulates && access.size < sizeof(u32)) {
        return access.size == 1 ? window_.at<u8>(access.start) : window_.at<u16>(access.start);
    }
    const auto word = [&](u64 address) -> u64 {
        return emulates ? controller_->read(address - place_.start) : window_.at<u32>(address);
    };
    const u64 low = word(access.start & -sizeof(u32)) >> (8 * (access.start % sizeof(u32)));
    return access.size == sizeof(u64) ? word(access.start + sizeof(u32)) << 32 | low : low;
}

// Neither kind of controller takes less than a word.
void Attachment::write(CpuId, Range access, u64 value) {
    const Locked locked(disks_.lock);
    if (!is_present_ || !pages_around(place_).contains(access) || access.start % access.size != 0) {
        return;
    }
    const bool emulates = is_emulated(access);
    if (!emulates && access.size == 1) {
        window_.at<u8>(access.start) = value;
    } else if (!emulates && access.size == 2) {
        window_.at<u16>(access.start) = value;
    }
    for (u64 at = access.start; at + sizeof(u32) <= access.end(); at += sizeof(u32), value >>= 32) {
        if (emulates) {
            controller_->write(at - place_.start, value);
        } else {
            window_.at<u32>(at) = value;
        }
    }
}

void Attachment::before_access(CpuId, Physical page) {
    const Locked locked(disks_.lock);
    controller_->before_access(page);
}

} // namespace uw::disk

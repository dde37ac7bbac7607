#include "hv/disk/pci/attachment.hpp"

namespace uw::disk {
namespace {

using pci::command_register, pci::command_size, pci::decode_memory, pci::decode_ports;

constexpr u8 power_control = 4; // Within its capability.
constexpr u32 power_state = low_bits(2);

// Serial ATA's capability may be followed by an index and a data register (AHCI 1.3.1,
// section 2.4).
constexpr u8 sata_locator = 4;
constexpr u32 within_configuration = 0xf;
constexpr Range sata_pair{8, 8};

u8 find_sata_pair(pci::Function& function) {
    const u8 sata = pci::find(function, pci::Capability::sata);
    const bool has_pair = sata != 0 && (function.read(sata + sata_locator) &
                                        within_configuration) == within_configuration;
    return has_pair ? sata : 0;
}

// Ports are another way to the registers, and the hypervisor needs the bus even when the guest has
// shut its driver down.
u32 tamed(u32 command) {
    return (command | pci::bus_master) & ~decode_ports;
}

} // namespace

Attachment::Attachment(Disks& disks, const Aperture::Machine& machine, u64 window,
                       pci::Function& function, unsigned bar)
    : disks_(disks), mmio_(machine.mmio), function_(function.address()),
      power_(pci::find(function, pci::Capability::power)), sata_(find_sata_pair(function)),
      messages_(function), bar_(bar), table_bar_(messages_.table_bar().value_or(bar)),
      registers_(machine, *this, window, {function, bar}),
      other_(machine, *this, window + Aperture::largest, {function, table_bar_}) {}

bool Attachment::open(pci::Function& function) {
    const u32 command = command_of(function);
    function.write(command_register, command & ~decode_memory, command_size);
    const bool is_claimed = registers_.prepare(function) &&
                            (!has_table_apart() || other_.prepare(function)) &&
                            messages_.table_in(table_bar_).end() <= table().place().size;
    function.write(command_register, command | (is_claimed ? decode_memory | pci::bus_master : 0),
                   command_size);
    return is_claimed && read(0) != absent;
}

void Attachment::connect(pci::Function& function, Controller& controller) {
    function.write(command_register, tamed(command_of(function)), command_size);
    registers_.use_window();
    other_.use_window();
    controller_ = &controller;
}

void Attachment::release() {
    registers_.release();
    other_.release();
}

bool Attachment::configure(pci::Function& function, pci::Change change,
                           ConfigurationWriter& writer) {
    if (sata_ != 0 && sata_pair.contains(change.offset - sata_)) {
        return true;
    }
    if (power_ != 0 && change.offset == power_ + power_control) {
        change.value &= ~power_state;
    }
    const Bar& bar = (other_.bar().registers().contains(change.offset) ? other_ : registers_).bar();
    const bool moves =
        bar.registers().contains(change.offset) && (command_of(function) & decode_memory) != 0;
    const bool done = change.offset == command_register ? set_command(function, change, writer)
                      : moves                           ? move(function, bar, change, writer)
                              : writer.write(messages_.tamed(function, change));
    // A reset of the function takes it off the bus too.
    if ((command_of(function) & decode_memory) == 0) {
        release();
    }
    controller_->reconfigured();
    return done;
}

// The registers are trapped before the controller answers there.
bool Attachment::set_command(pci::Function& function, pci::Change change,
                             ConfigurationWriter& writer) {
    change.value = tamed(change.value);
    if ((change.value & decode_memory) != 0 &&
        (!registers_.claim(function) || (has_table_apart() && !other_.claim(function)))) {
        function.write(command_register, command_of(function) & ~decode_memory, command_size);
        return false;
    }
    return writer.write(change);
}

// Only the function knows which bits of an address it keeps, so it is off the bus until that is
// seen.
bool Attachment::move(pci::Function& function, const Bar& bar, pci::Change change,
                      ConfigurationWriter& writer) {
    const pci::Change command{command_register, command_size, command_of(function)};
    const u64 before = bar.address(function);
    function.write(command_register, command.value & ~decode_memory, command_size);
    if (writer.write(change) && set_command(function, command, writer)) {
        return true;
    }
    bar.move(function, before);
    set_command(function, command, writer);
    return false;
}

u32 Attachment::read(u32 offset) {
    return is_present() ? registers_.at<u32>(registers_.place().start + offset) : absent;
}

[[gnu::flatten]] void Attachment::write(u32 offset, u32 value) {
    if (is_present()) {
        registers_.at<u32>(registers_.place().start + offset) = value;
    }
}

// Null for an access that is unaligned, or has come after the controller left.
Aperture* Attachment::aperture_for(Range access) {
    return (access.start & (access.size - 1)) != 0 ? nullptr
           : registers_.traps(access)              ? &registers_
           : other_.traps(access)                  ? &other_
                                                   : nullptr;
}

// Another BAR could be a second way to the registers, so little of it is left.
Attachment::Use Attachment::use_of(const Aperture& aperture, u64 address) const {
    const unsigned bar = &aperture == &registers_ ? bar_ : table_bar_;
    const u64 offset = address - aperture.place().start;
    if (messages_.table_in(bar).contains(offset)) {
        return Use::table;
    }
    return offset >= aperture.place().size || messages_.pending_in(bar).contains(offset)
               ? Use::plain
               : Use::emulated;
}

u64 Attachment::read(CpuId, Range access) {
    const Locked locked(disks_.lock);
    Aperture* aperture = aperture_for(access);
    if (aperture == nullptr) {
        return ~u64{0};
    }
    const bool is_emulated = use_of(*aperture, access.start) == Use::emulated;
    if (!is_emulated && access.size < sizeof(u32)) {
        return access.size == 1 ? aperture->at<u8>(access.start) : aperture->at<u16>(access.start);
    }
    const auto word = [&](u64 address) -> u64 {
        return !is_emulated              ? aperture->at<u32>(address)
               : aperture == &registers_ ? controller_->read(address - registers_.place().start)
                                         : 0;
    };
    const u64 low = word(access.start & -sizeof(u32)) >> (8 * (access.start % sizeof(u32)));
    return access.size == sizeof(u64) ? word(access.start + sizeof(u32)) << 32 | low : low;
}

// Neither the controllers nor their tables take less than a word.
[[gnu::flatten]] void Attachment::write(CpuId, Range access, u64 value) {
    const Locked locked(disks_.lock);
    Aperture* aperture = aperture_for(access);
    if (aperture == nullptr) {
        return;
    }
    const Use use = use_of(*aperture, access.start);
    if (use == Use::emulated && aperture == &registers_ && access.size == sizeof(u32)) [[likely]] {
        controller_->write(access.start - registers_.place().start, value);
        return;
    }
    if (use == Use::plain && access.size == 1) {
        aperture->at<u8>(access.start) = value;
    } else if (use == Use::plain && access.size == 2) {
        aperture->at<u16>(access.start) = value;
    }
    for (u64 at = access.start; at + sizeof(u32) <= access.end(); at += sizeof(u32), value >>= 32) {
        const u64 offset = at - aperture->place().start;
        if (use == Use::table) {
            aperture->at<u32>(at) =
                Messages::tamed(offset - messages_.table_in(table_bar_).start, value);
        } else if (use == Use::plain) {
            aperture->at<u32>(at) = value;
        } else if (aperture == &registers_) {
            controller_->write(offset, value);
        }
    }
}

void Attachment::before_access(CpuId, Physical page) {
    const Locked locked(disks_.lock);
    controller_->before_access(page);
}

} // namespace uw::disk

#include "hv/devices/interrupt_controllers.hpp"

#include "hv/x86/instructions.hpp"

namespace uw {
namespace {

// Intel's 82093AA data sheet, section 3.
class IoApic {
public:
    explicit IoApic(u64 address) : address_(address) {}

    volatile u32& selected() const { return *pointer_to<volatile u32>(address_); }
    unsigned pins() const { return last_pin.get(at(version)) + 1; }

    u64 read(unsigned pin) const {
        const u32 low = at(first_entry + 2 * pin);
        return u64{at(first_entry + 2 * pin + 1)} << 32 | low;
    }

    void write(unsigned pin, u64 entry) const {
        at(first_entry + 2 * pin + 1) = entry >> 32;
        at(first_entry + 2 * pin) = entry;
    }

private:
    static constexpr u64 window = 0x10;
    static constexpr u32 version = 0x01;
    static constexpr BitField last_pin{16, 8};
    static constexpr u32 first_entry = 0x10;

    volatile u32& at(u32 index) const {
        selected() = index;
        return *pointer_to<volatile u32>(address_ + window);
    }

    u64 address_;
};

constexpr BitField entry_destination{56, 8};
constexpr u64 entry_remapped = bit(48);
constexpr unsigned isa_pins = 16;
constexpr u32 timer_pins = bit(0) | bit(2) | bit(8); // An extra tick would count.

// Intel's 8259A data sheet.
struct Pic {
    u16 command;
    u16 mask;
    u16 level_triggered;
};
constexpr std::array<Pic, 2> pics{{{0x20, 0x21, 0x4d0}, {0xa0, 0xa1, 0x4d1}}};
constexpr u8 pic_lines = 8;
constexpr u8 show_pending = 0x0a;
constexpr u8 show_in_service = 0x0b;
constexpr u8 end_of_line = 0x60;
constexpr u8 all_lines = 0xff;

} // namespace

bool InterruptControllers::prepare(HostSpace& space, const MemoryMap& map,
                                   std::span<const u32, UW_MAX_IO_APICS> addresses) {
    return std::ranges::all_of(addresses, [&](u32 address) {
        const Physical base{address};
        if (address == 0 || map.touches_ram(page_at(base))) {
            return true;
        }
        const Range window{HostSpace::io_apic_windows.start + io_apics_.size() * page_size,
                           page_size};
        io_apics_.push_back(window.start + base.offset());
        return space.map(window, base.page(), HostSpace::Use::device);
    });
}

template <class Visit>
void InterruptControllers::for_each_pin(Visit visit) const {
    for (const u64 address : io_apics_) {
        const IoApic io_apic(address);
        const u32 selected = io_apic.selected(); // The guest may be in the middle of an access.
        for (unsigned pin = 0, pins = io_apic.pins(); pin < pins; ++pin) {
            visit(io_apic, pin);
        }
        io_apic.selected() = selected;
    }
}

bool InterruptControllers::is_serving() {
    return std::ranges::any_of(pics, [](Pic pic) {
        x86::out(pic.command, show_in_service);
        const u8 lines = x86::in(pic.command);
        x86::out(pic.command, show_pending);
        return lines != 0 && lines != all_lines; // A machine may have none.
    });
}

void InterruptControllers::save(State& state) const {
    state.entries.clear();
    for_each_pin([&](IoApic io_apic, unsigned pin) { state.entries.push_back(io_apic.read(pin)); });
    for (size_t index = 0; index < io_apics_.size(); ++index) {
        state.selected[index] = IoApic(io_apics_[index]).selected();
    }
    for (size_t index = 0; index < pics.size(); ++index) {
        state.masks[index] = x86::in(pics[index].mask);
        state.level_triggered[index] = x86::in(pics[index].level_triggered);
    }
}

// As an edge-triggered one, an entry also stops waiting for an end that may never come.
void InterruptControllers::silence() const {
    for_each_pin([](IoApic io_apic, unsigned pin) {
        const u64 entry = io_apic.read(pin) | apic::masked;
        io_apic.write(pin, (entry & apic::awaits_end) != 0 ? entry & ~u64{apic::by_level} : entry);
    });
    for (const Pic pic : pics) {
        x86::out(pic.mask, all_lines);
        for (u8 line = 0; line < pic_lines; ++line) {
            x86::out(pic.command, end_of_line | line);
        }
    }
}

void InterruptControllers::restore(const State& state) const {
    const u64* entry = state.entries.begin();
    for_each_pin([&](IoApic io_apic, unsigned pin) {
        if (entry != state.entries.end()) {
            io_apic.write(pin, *entry++);
        }
    });
    for (size_t index = 0; index < io_apics_.size(); ++index) {
        IoApic(io_apics_[index]).selected() = state.selected[index];
    }
    for (size_t index = 0; index < pics.size(); ++index) {
        x86::out(pics[index].level_triggered, state.level_triggered[index]);
        x86::out(pics[index].mask, state.masks[index]);
    }
}

void InterruptControllers::repeat_edges(const State& state, LocalApic& apic) {
    for (size_t pin = 0; pin < std::min<size_t>(isa_pins, state.entries.size()); ++pin) {
        const u64 entry = state.entries[pin];
        if ((timer_pins & bit(pin)) == 0 &&
            (entry & (apic::masked | apic::by_level | entry_remapped)) == 0 &&
            apic::delivery.get(entry) <= apic::to_lowest_priority) {
            apic.send_interrupt(entry_destination.get(entry), entry);
        }
    }
}

} // namespace uw

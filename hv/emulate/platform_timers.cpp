#include "hv/emulate/platform_timers.hpp"

#include "hv/x86/instructions.hpp"

namespace uw {
namespace {

// IA-PC HPET specification 1.0a, section 2.3.
constexpr u64 hpet_capabilities_register = 0x00;
constexpr BitField last_comparator{8, 5};
constexpr u64 hpet_configuration_register = 0x10;
constexpr u32 hpet_enable = bit(0); // With the bit clear, the counter stands still.
constexpr u64 hpet_status_register = 0x20;
constexpr u64 hpet_counter_register = 0xf0;

// Each comparator's registers, from its configuration on.
constexpr u64 comparator_at(size_t index) {
    return 0x100 + 0x20 * index;
}
constexpr u64 comparator_value = 0x08;
constexpr u64 comparator_message = 0x10;
constexpr u32 periodic = bit(3);

} // namespace

bool PlatformTimers::prepare(HostSpace& space, const MemoryMap& map) {
    const Physical base{timers_.hpet_address};
    if (base.value == 0 || map.touches_ram(page_at(base))) {
        return true;
    }
    hpet_ = HostSpace::hpet_window.start + base.offset();
    return space.map(HostSpace::hpet_window, base.page(), HostSpace::Use::device);
}

u32 PlatformTimers::read_acpi_timer() const {
    return timers_.acpi_port != 0 ? x86::in(timers_.acpi_port, acpi_timer_size) : 0;
}

void PlatformTimers::stop() {
    for (u64 port = acpi_ports().start; port < acpi_ports().end(); ++port) {
        backend().trap_port(port);
    }
    hpet_configuration_ = hpet_ != 0 ? hpet(hpet_configuration_register) : 0;
    if ((hpet_configuration_ & hpet_enable) != 0) {
        hpet(hpet_configuration_register) = hpet_configuration_ & ~hpet_enable;
    }
    acpi_stopped_at_ = read_acpi_timer();
    stopped_at_ = now();
}

Ticks PlatformTimers::start() {
    if ((hpet_configuration_ & hpet_enable) != 0) {
        hpet(hpet_configuration_register) = hpet_configuration_;
    }
    acpi_hidden_ += read_acpi_timer() - acpi_stopped_at_;
    const Ticks length = std::max(now(), stopped_at_) - stopped_at_; // It may be another CPU's.
    paused_ += length;
    hidden_ += length;
    return length;
}

u64 PlatformTimers::read_hpet_pair(u64 offset) const {
    return u64{hpet(offset + sizeof(u32))} << 32 | hpet(offset);
}

void PlatformTimers::write_hpet_pair(u64 offset, u64 value) const {
    hpet(offset) = value;
    hpet(offset + sizeof(u32)) = value >> 32;
}

void PlatformTimers::save(State& state) const {
    state.ticks = stopped_at_ - hidden_;
    state.acpi_count = acpi_stopped_at_ - acpi_hidden_;
    if (hpet_ == 0) {
        return;
    }
    state.hpet_configuration = hpet_configuration_;
    state.hpet_count = read_hpet_pair(hpet_counter_register);
    state.comparators.clear();
    for (size_t index = 0; index <= last_comparator.get(hpet(hpet_capabilities_register));
         ++index) {
        const u64 at = comparator_at(index);
        state.comparators.push_back({hpet(at), read_hpet_pair(at + comparator_value),
                                     read_hpet_pair(at + comparator_message)});
    }
}

void PlatformTimers::restore(const State& state) {
    hidden_ = stopped_at_ - state.ticks;
    acpi_hidden_ = acpi_stopped_at_ - state.acpi_count;
    if (hpet_ == 0) {
        return;
    }
    hpet_configuration_ = state.hpet_configuration;
    hpet(hpet_configuration_register) = hpet_configuration_ & ~hpet_enable;
    write_hpet_pair(hpet_counter_register, state.hpet_count);
    for (size_t index = 0; const State::Comparator& comparator : state.comparators) {
        const u64 at = comparator_at(index++);
        hpet(at) = comparator.configuration;
        write_hpet_pair(at + comparator_message, comparator.message);
        // A write would replace the period too, which cannot be read.
        if ((comparator.configuration & periodic) == 0) {
            write_hpet_pair(at + comparator_value, comparator.value);
        }
    }
    hpet(hpet_status_register) = hpet(hpet_status_register);
}

std::optional<u32> PlatformTimers::read(CpuId, Port port) {
    if (!acpi_ports().contains(port.range())) {
        return std::nullopt;
    }
    const u32 count = (read_acpi_timer() - acpi_hidden_) & low_bits(timers_.acpi_bits);
    return count >> (8 * (port.number - timers_.acpi_port));
}

} // namespace uw

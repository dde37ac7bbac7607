#include "hv/emulate/platform_timers.hpp"

#include "hv/x86/hpet.hpp"
#include "hv/x86/instructions.hpp"

namespace uw {
namespace {

using hpet::comparator_at, hpet::comparator_message, hpet::comparator_value;
using hpet::periodic, hpet::raises_interrupts;

// For the measuring of a period.
constexpr u64 run_up_counts = 128;
constexpr unsigned most_polls = 1000;
constexpr unsigned most_measurings = 4;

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
    hpet_configuration_ = hpet_ != 0 ? hpet(hpet::configuration) : 0;
    if ((hpet_configuration_ & hpet::enable) != 0) {
        hpet(hpet::configuration) = hpet_configuration_ & ~hpet::enable;
    }
    acpi_stopped_at_ = read_acpi_timer();
    stopped_at_ = now();
}

Ticks PlatformTimers::start() {
    if ((hpet_configuration_ & hpet::enable) != 0) {
        hpet(hpet::configuration) = hpet_configuration_;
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
    state.hpet_count = read_hpet_pair(hpet::counter);
    state.comparators.clear();
    for (size_t index = 0; index <= hpet::last_comparator.get(hpet(hpet::capabilities)); ++index) {
        const u64 at = comparator_at(index);
        state.comparators.push_back({hpet(at), read_hpet_pair(at + comparator_value),
                                     read_hpet_pair(at + comparator_message), std::nullopt});
    }
    const auto is_ticking = [](const State::Comparator& each) {
        return (~each.configuration & (periodic | raises_interrupts)) == 0;
    };
    if (std::ranges::none_of(state.comparators, is_ticking)) {
        return;
    }
    const u32 status = hpet(hpet::status);
    for (size_t index = 0; const State::Comparator& each : state.comparators) {
        hpet(comparator_at(index++)) = each.configuration & ~raises_interrupts;
    }
    for (size_t index = 0; State::Comparator & each : state.comparators) {
        if (is_ticking(each)) {
            each.period = measure_period(comparator_at(index));
        }
        ++index;
    }
    hpet(hpet::status) = hpet(hpet::status) & ~status;
    write_hpet(state);
}

// A period cannot be read. But the comparator moves on by it when the counter passes.
u64 PlatformTimers::measure_period(u64 comparator) const {
    const u64 mask = (hpet(comparator) & (hpet::is_wide | hpet::made_narrow)) == hpet::is_wide
                         ? ~u64{0}
                         : ~u32{0};
    const u64 value = comparator + comparator_value;
    u64 moved = 0;
    for (unsigned round = 0; round < most_measurings; ++round) {
        const u64 before = read_hpet_pair(value);
        write_hpet_pair(hpet::counter, before - run_up_counts);
        hpet(hpet::configuration) = hpet_configuration_ | hpet::enable;
        for (unsigned polls = 0; polls < most_polls && read_hpet_pair(value) == before; ++polls) {
            relax();
        }
        hpet(hpet::configuration) = hpet_configuration_ & ~hpet::enable;
        moved = (read_hpet_pair(value) - before) & mask;
        if (((read_hpet_pair(hpet::counter) - before) & mask) < moved / 2) {
            break; // So it cannot have passed twice.
        }
    }
    return moved;
}

void PlatformTimers::write_hpet(const State& state) const {
    hpet(hpet::configuration) = state.hpet_configuration & ~hpet::enable;
    write_hpet_pair(hpet::counter, state.hpet_count);
    for (size_t index = 0; const State::Comparator& each : state.comparators) {
        const u64 at = comparator_at(index++);
        write_hpet_pair(at + comparator_message, each.message);
        hpet(at) = each.configuration;
        if (each.period) {
            hpet(at) = each.configuration | hpet::set_value;
            hpet(at + comparator_value + sizeof(u32)) = each.value >> 32;
            hpet(at) = each.configuration | hpet::set_value;
            hpet(at + comparator_value) = each.value;
            write_hpet_pair(at + comparator_value, *each.period);
        } else if ((each.configuration & periodic) == 0) {
            write_hpet_pair(at + comparator_value, each.value);
        }
    }
}

void PlatformTimers::restore(const State& state) {
    hidden_ = stopped_at_ - state.ticks;
    acpi_hidden_ = acpi_stopped_at_ - state.acpi_count;
    if (hpet_ == 0) {
        return;
    }
    hpet_configuration_ = state.hpet_configuration;
    write_hpet(state);
    hpet(hpet::status) = hpet(hpet::status);
}

std::optional<u32> PlatformTimers::read(CpuId, Port port) {
    if (!acpi_ports().contains(port.range())) {
        return std::nullopt;
    }
    const u32 count = (read_acpi_timer() - acpi_hidden_) & low_bits(timers_.acpi_bits);
    return count >> (8 * (port.number - timers_.acpi_port));
}

} // namespace uw

// Saves and restores a local APIC.
#include "hv/devices/local_apic.hpp"
#include "hv/host/host_cpu.hpp"
#include "hv/x86/msr.hpp"

#include <bit>

namespace uw {

using namespace apic;

namespace {

// An APIC has the first four or more of these.
constexpr std::array all_local_vectors{
    Register::timer_vector,           Register::pin_0_vector,    Register::pin_1_vector,
    Register::error_vector,           Register::counters_vector, Register::thermal_vector,
    Register::corrected_error_vector,
};

// Each vector can be both in service and pending.
constexpr unsigned most_interrupts = 2 * 256;

} // namespace

std::span<const Register> LocalApic::local_vectors() const {
    const size_t count = last_local_vector.get(read(Register::version)) + 1;
    return std::span{all_local_vectors}.first(std::min(count, all_local_vectors.size()));
}

LocalApic::Vectors LocalApic::read_vectors(Register first) const {
    Vectors words{};
    for (auto number = static_cast<u16>(first); u32 & word : words) {
        word = read(static_cast<Register>(number++));
    }
    return words;
}

bool LocalApic::has_any(Register first) const {
    return read_vectors(first) != Vectors{};
}

bool LocalApic::is_serving() const {
    return mode_ != Mode::off && has_any(Register::in_service);
}

void LocalApic::save(State& state) const {
    state.base = x86::read(x86::Msr::apic_base);
    if (mode_ == Mode::off) {
        return;
    }
    if (mode_ == Mode::memory_mapped) {
        state.logical_id = read(Register::logical_id);
        state.logical_format = read(Register::logical_format);
        state.destination = read(Register::destination);
    }
    state.task_priority = read(Register::task_priority);
    state.spurious_vector = read(Register::spurious_vector);
    std::ranges::transform(local_vectors(), state.local_vectors.begin(),
                           [&](Register name) { return read(name) & ~(busy | awaits_end); });

    // The timer runs on. With its count read first, it may be raised twice but is never lost.
    const bool is_periodic = (read(Register::timer_vector) & periodic) != 0;
    state.timer_divider = read(Register::timer_divider);
    state.timer_count = read(is_periodic ? Register::timer_count : Register::timer_remaining);

    // QEMU's shows 0 some time before it raises the interrupt, so one that ran out runs out again.
    if (state.timer_count == 0 && read(Register::timer_count) != 0) {
        state.timer_count = 1;
    }

    // A device that still holds its line will raise the interrupt again by itself.
    std::ranges::transform(read_vectors(Register::pending), read_vectors(Register::level_triggered),
                           state.pending.begin(), [](u32 all, u32 held) { return all & ~held; });
}

// The only way out of x2APIC mode leads through "off", and the only way into it through the other
// mode (section 12.12.5). Some processors never come back from "off", so that is a last resort.
void LocalApic::move_to(u64 base) {
    using namespace x86::apic_base;
    const u64 current = x86::read(x86::Msr::apic_base);
    if (current == base) {
        return;
    }
    if ((current & ~base & x2apic) != 0) {
        x86::write(x86::Msr::apic_base, current & ~(enabled | x2apic));
    } else if ((base & ~current & x2apic) != 0) {
        x86::write(x86::Msr::apic_base, base & ~x2apic);
    }
    x86::write(x86::Msr::apic_base, base);
    locate();
}

void LocalApic::silence(const State& state) {
    move_to(state.base);
    if (mode_ == Mode::off) {
        return;
    }
    write(Register::spurious_vector, spurious_at_reset | software_enabled);
    for (const Register name : local_vectors()) {
        write(name, masked);
    }
    write(Register::timer_count, 0);
    write(Register::task_priority, 0);
    for (unsigned round = 0; round < most_interrupts; ++round) {
        if (has_any(Register::in_service)) {
            write(Register::end_of_interrupt, 0);
        } else if (has_any(Register::pending)) {
            ignore_one_interrupt();
        } else {
            break;
        }
    }
}

void LocalApic::finish_reset() {
    State state{.base = x86::read(x86::Msr::apic_base),
                .logical_format = flat_format,
                .spurious_vector = spurious_at_reset};
    state.local_vectors.fill(masked);
    silence(state);
    restore(state);
}

void LocalApic::restore(const State& state) {
    if (mode_ == Mode::off) {
        return;
    }
    for (u32 first = 0; const u32 word : state.pending) {
        for (u32 rest = word; rest != 0; rest &= rest - 1) {
            send(0, command_fixed | command_to_self | (first + std::countr_zero(rest)));
        }
        first += 32;
    }
    if (mode_ == Mode::memory_mapped) {
        write(Register::logical_format, state.logical_format);
        write(Register::logical_id, state.logical_id);
        write(Register::destination, state.destination);
    }
    write(Register::task_priority, state.task_priority);
    write(Register::spurious_vector, state.spurious_vector);
    write(Register::errors, 0); // Or one that was undone would be reported.
    for (size_t index = 0; const Register name : local_vectors()) {
        write(name, state.local_vectors[index++]);
    }
    write(Register::timer_divider, state.timer_divider);
    write(Register::timer_count, state.timer_count);
}

} // namespace uw

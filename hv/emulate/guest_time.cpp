#include "hv/emulate/guest_time.hpp"

#include "hv/x86/fallible.hpp"

namespace uw {

using x86::Msr;

void GuestTime::take_over() {
    if (x86::has(x86::feature::tsc_adjust)) {
        firmware_adjust_ = x86::read(Msr::tsc_adjust);
    }
    vcpu_.trap_msr(Msr::tsc, Access::write);
    vcpu_.trap_msr(Msr::tsc_adjust, Access::read | Access::write);
}

bool GuestTime::owns(Msr msr) {
    return msr == Msr::tsc || msr == Msr::tsc_adjust || msr == Msr::tsc_deadline;
}

std::optional<u64> GuestTime::read(Msr msr) const {
    if (msr == Msr::tsc_adjust) {
        return firmware_adjust_ ? std::optional{*firmware_adjust_ + adjustment_} : std::nullopt;
    }
    return msr == Msr::tsc ? tsc() : deadline();
}

bool GuestTime::write(Msr msr, u64 value) {
    if (msr == Msr::tsc_deadline) {
        return set_deadline(value);
    }
    const auto current = read(msr);
    if (current) {
        shift(value - *current);
    }
    return current.has_value();
}

void GuestTime::shift(u64 ticks) {
    if (ticks == 0) {
        return;
    }
    const u64 armed = deadline().value_or(0);
    adjustment_ += ticks;
    apply_offset();
    if (armed != 0) {
        set_deadline(armed);
    }
}

void GuestTime::apply_offset() {
    vcpu_.set_tsc_offset(offset());
    // The APIC compares with the real counter. Most guests never get here, and pay no exit for it.
    vcpu_.trap_msr(Msr::tsc_deadline, Access::read | Access::write);
}

void GuestTime::freeze() {
    frozen_at_ = now();
    frozen_deadline_ = deadline().value_or(0);
    if (frozen_deadline_ != 0) {
        set_deadline(0);
    }
}

void GuestTime::thaw(Ticks hidden) {
    frozen_at_.reset();
    if (std::exchange(hidden_, hidden) != hidden) {
        apply_offset();
    }
    if (frozen_deadline_ != 0) {
        set_deadline(frozen_deadline_);
    }
}

void GuestTime::restore(const State& state) {
    adjustment_ = state.adjustment;
    frozen_at_ = state.tsc - offset();
    frozen_deadline_ = state.deadline;
    apply_offset();
}

std::optional<u64> GuestTime::deadline() const {
    u64 real = 0;
    if (!x86::try_read_msr(number(Msr::tsc_deadline), &real)) {
        return std::nullopt;
    }
    return real == 0 ? 0 : real + offset();
}

bool GuestTime::set_deadline(u64 guest_deadline) const {
    const Ticks real_now = now();
    const u64 guest_now = real_now + offset();
    const u64 wait = guest_deadline > guest_now ? guest_deadline - guest_now : 0;
    const u64 real = real_now + std::min(wait, never - real_now);
    return x86::try_write_msr(number(Msr::tsc_deadline), guest_deadline == 0 ? 0 : real);
}

} // namespace uw

// The one owner of a CPU's guest time. The guest's counter is the real one plus an offset, so the
// guest can set its own, and a pause can be left out of it, without moving the hypervisor's, by
// which events are timed.
#pragma once

#include "hv/base/clock.hpp"
#include "hv/cpu/vcpu.hpp"

namespace uw {

class GuestTime {
public:
    explicit GuestTime(Vcpu& vcpu) : vcpu_(vcpu) {}

    // On the CPU itself, before its launch.
    void take_over();

    u64 tsc() const { return frozen_at_.value_or(now()) + offset(); }

    // Around a pause. `hidden` is the length of all pauses so far, and is the same for each CPU.
    void freeze();
    void thaw(Ticks hidden);

    // While frozen. The platform's timers must go back as far.
    struct State {
        u64 adjustment = 0;
        u64 tsc = 0;
        u64 deadline = 0;
    };
    State save() const { return {adjustment_, tsc(), frozen_deadline_}; }
    void restore(const State& state);

    static bool owns(x86::Msr msr);

    // Empty or false where the processor would raise #GP.
    std::optional<u64> read(x86::Msr msr) const;
    [[nodiscard]] bool write(x86::Msr msr, u64 value);

private:
    u64 offset() const { return adjustment_ - hidden_; }
    void shift(u64 ticks);
    void apply_offset();
    std::optional<u64> deadline() const;
    bool set_deadline(u64 guest_deadline) const;

    Vcpu& vcpu_;
    u64 adjustment_ = 0; // By the guest's own writes.
    Ticks hidden_ = 0;
    std::optional<Ticks> frozen_at_;
    u64 frozen_deadline_ = 0;
    std::optional<u64> firmware_adjust_; // Empty if the CPU has no IA32_TSC_ADJUST.
};

} // namespace uw

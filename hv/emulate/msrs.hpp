// The guest has the real MSRs, but for the few with which it could harm or see past the hypervisor.
#pragma once

#include "hv/emulate/guest_time.hpp"
#include "hv/memory/mtrrs.hpp"

namespace uw {

class Cpu;

class Msrs {
public:
    explicit Msrs(Cpu& cpu);

    static Mtrrs hardware_mtrrs();

    // On the CPU itself, before its launch.
    void take_over();

    void emulate_read();
    void emulate_write();

    GuestTime& time() { return time_; }

    const Mtrrs& mtrrs() const { return mtrrs_; }
    void set_mtrrs(const Mtrrs& mtrrs);

private:
    // Empty or false asks for #GP.
    std::optional<u64> read(x86::Msr msr) const;
    bool write(x86::Msr msr, u64 value);
    bool write_apic_base(u64 value);
    bool write_mtrr(x86::Msr msr, u64 value);

    Cpu& cpu_;
    GuestTime time_;

    // The real ones stay as the firmware set them. They do not apply to the guest's accesses, whose
    // types come from the second-level tables.
    Mtrrs mtrrs_;
};

} // namespace uw

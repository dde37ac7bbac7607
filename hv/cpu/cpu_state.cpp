// Saves and restores all that the guest has on one CPU.
#include "hv/hypervisor.hpp"

namespace uw {

void Cpu::save(State& state) {
    vcpu_.save(state.vcpu);
    state.direct.save();
    apic_.save(state.apic);
    state.time = time().save();
    state.mtrrs = msrs_.mtrrs();
    for (size_t index = 0; u64 & value : state.registers) {
        value = read_register(static_cast<orders::Register>(index++));
    }
}

void Cpu::silence(const State& state) {
    patch_.remove();
    step_.close();
    stepping_from_.reset();
    passing_substitute_ = false;
    vcpu_.end_single_step();
    apic_.silence(state.is_started() ? state.apic
                                     : LocalApic::State{.base = x86::read(x86::Msr::apic_base)});
}

void Cpu::restore(const State& state) {
    if (state.is_started()) {
        vcpu_.restore(state.vcpu);
        vcpu_.stop_busy_clock(now());
        state.direct.restore();
        apic_.restore(state.apic);
        time().restore(state.time);
        msrs_.set_mtrrs(state.mtrrs.value_or(msrs_.mtrrs()));
    } else {
        vcpu_.unstart();
        time().restore({});
        handle(exits::Stopped{});
    }
    handle(exits::RootLoaded{vcpu_.read_register(orders::Register::cr3)});
}

} // namespace uw

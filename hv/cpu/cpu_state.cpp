// Saves and restores all that the guest has on one CPU.
#include "hv/hypervisor.hpp"

namespace uw {

void Cpu::save(State& state) {
    step_.close(); // The watchers may have yet to hear of its last write.
    unblock_nmis();
    state.is_saved = true;
    vcpu_.save(state.vcpu);
    state.direct.save();
    apic_.save(state.apic);
    state.time = time().save();
    state.mtrrs = msrs_.mtrrs();
    for (size_t index = 0; u64 & value : state.registers) {
        value = read_register(static_cast<orders::Register>(index++));
    }
}

// The guest's own start-up IPI may have come first. Ours leads to address 0.
void Cpu::stop_again(State& state) {
    if (vcpu_.next_instruction().address.value == 0) {
        state.vcpu.activity = Vcpu::Activity::unstarted;
        unstart();
    }
}

void Cpu::unstart() {
    vcpu_.unstart();
    handle(exits::Stopped{});
}

void Cpu::silence(const State& state) {
    unblock_nmis();
    patch_.remove();
    step_.close();
    stepping_from_.reset();
    passing_substitute_ = false;
    vcpu_.end_single_step();
    apic_.silence(state.is_saved ? state.apic
                                 : LocalApic::State{.base = x86::read(x86::Msr::apic_base)});
}

void Cpu::restore(const State& state) {
    if (state.is_saved) {
        vcpu_.restore(state.vcpu);
        vcpu_.stop_busy_clock(now());
        state.direct.restore();
        apic_.restore(state.apic);
        if (x86::read(x86::Msr::apic_base) != state.apic.base) {
            hypervisor_.reporter.alert(id_, AlertKind::unsupported,
                                       "this CPU does not switch its APIC on again, so the "
                                       "rollback is not whole: restart the machine",
                                       state.apic.base);
        }
        time().restore(state.time);
        msrs_.set_mtrrs(state.mtrrs.value_or(msrs_.mtrrs()));
    }
    if (!state.is_started()) {
        unstart();
    }
    follow_services();
    handle(exits::RootLoaded{vcpu_.read_register(orders::Register::cr3)});
}

} // namespace uw

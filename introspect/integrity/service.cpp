#include "introspect/integrity/service.hpp"

#include "hv/hypervisor.hpp"
#include "introspect/integrity/patches.hpp"

namespace uw::integrity {

using orders::Change;
using Target = exits::ControlWrite::Target;

bool IntegrityService::start(Hypervisor& hypervisor) {
    hypervisor_ = &hypervisor;
    cpus_ = hypervisor.pool.make_array<CpuState>(hypervisor.cpus.size());
    const auto watch =
        cpus_.empty() ? std::nullopt : hypervisor.watches.add_watcher(*this, Access::write);
    watch_ = watch.value_or(watch_);
    return watch.has_value();
}

std::array<Range, 3> IntegrityService::ranges() const {
    return {Range{kernel_.text, kernel_.text_size}, Range{kernel_.rodata, kernel_.rodata_size},
            page_at({kernel_.idt})};
}

void IntegrityService::stop() {
    if (std::exchange(is_armed_, false)) {
        for (const Range range : ranges()) {
            hypervisor_->watches.unwatch(watch_, range);
        }
    }
    std::ranges::fill(cpus_, CpuState{});
}

Outcome IntegrityService::carry_out(const orders::ArmIntegrity& wanted, Order&) {
    if ((wanted.text | wanted.text_size | wanted.rodata | wanted.rodata_size) % page_size != 0) {
        return Outcome::bad_value;
    }
    Outcome outcome = Outcome::done;
    hypervisor_->doorbells.stop_the_world(boot_cpu, [&] {
        stop();
        kernel_ = wanted;
        std::ranges::transform(x86::system_call_msrs, msrs_.begin(), [&](x86::Msr msr) {
            return hypervisor_->cpus[boot_cpu]->vcpu().system_call_msr(msr);
        });
        is_armed_ = std::ranges::all_of(
            ranges(), [&](Range each) { return hypervisor_->memory.is_ram(each); });
        if (!is_armed_) {
            outcome = Outcome::not_ram;
        } else if (!std::ranges::all_of(ranges(), [&](Range each) {
                       return hypervisor_->watches.watch(watch_, each);
                   })) {
            stop();
            outcome = Outcome::no_memory;
        }
        hypervisor_->doorbells.ask_all_cpus(Request::reconfigure);
    });
    return outcome;
}

void IntegrityService::leave(Cpu& cpu) {
    cpu.vcpu().guard_controls(false);
}

void IntegrityService::configure(Cpu& cpu) {
    cpu.vcpu().guard_controls(is_armed_ && !cpus_[cpu.id()].has_guard_down);
}

// Only a step away from the safe value counts, so that a CPU which starts can set itself up.
bool IntegrityService::weakens(const exits::ControlWrite& write, x86::Msr msr) const {
    const u64 cleared = write.old_value & ~write.value;
    switch (write.target) {
    case Target::cr0:
        return (cleared & x86::cr0::write_protect) != 0;
    case Target::cr4:
        return (cleared & x86::cr4::protections) != 0;
    case Target::msr:
        return write.value != write.old_value &&
               write.value != msrs_[std::ranges::find(x86::system_call_msrs, msr) -
                                    x86::system_call_msrs.begin()];
    default:
        return false;
    }
}

void IntegrityService::take_control_write(Cpu& cpu, const exits::ControlWrite& write) {
    Vcpu& vcpu = cpu.vcpu();
    const u64 rip = vcpu.instruction_pointer().value;
    const auto msr = static_cast<x86::Msr>(vcpu.registers()[x86::Gpr::rcx]);
    const Change change = write.target == Target::cr0   ? Change::cr0
                          : write.target == Target::cr4 ? Change::cr4
                                                        : Change::msr;
    if (weakens(write, msr) && probes_.refuses(cpu, change,
                                               {rip, change == Change::msr ? number(msr) : 0,
                                                write.old_value, write.value})) {
        vcpu.skip_instruction();
        return;
    }
    CpuState& state = cpus_[cpu.id()];
    if (write.target == Target::idt && vcpu.interrupt_table().base == kernel_.idt_base) {
        state.idt = vcpu.interrupt_table();
        state.rip = rip;
    }
    state.has_guard_down = true;
    configure(cpu);
    cpu.step_once();
}

// No interrupt has come since the step began, so a refused table was never used.
void IntegrityService::stepped(Cpu& cpu) {
    CpuState& state = cpus_[cpu.id()];
    if (!std::exchange(state.has_guard_down, false)) {
        return;
    }
    configure(cpu);
    const x86::TablePointer loaded = cpu.vcpu().interrupt_table();
    if (const auto old = std::exchange(state.idt, std::nullopt);
        old && (old->base != loaded.base || old->limit != loaded.limit) &&
        probes_.refuses(cpu, Change::idt, {state.rip, 0, old->base, loaded.base})) {
        cpu.vcpu().set_interrupt_table(*old);
    }
}

Verdict IntegrityService::before_access(CpuId id, Physical address, Access, Origin origin) {
    CpuState& state = cpus_[id];
    state.window_start.reset();
    const auto watched = ranges();
    const auto* range =
        std::ranges::find_if(watched, [&](Range each) { return each.contains(address.value); });
    if (origin == Origin::hypervisor || range == watched.end()) {
        return Verdict::allow;
    }
    Cpu& cpu = *hypervisor_->cpus[id];
    const auto change = static_cast<Change>(range - watched.begin());
    state.rip = cpu.vcpu().instruction_pointer().value;

    // What the patcher writes is known only afterwards.
    const Physical start{address.value - bytes_before};
    if (change == Change::text && cpu.vcpu().paging().root.value == kernel_.patcher_root &&
        hypervisor_->memory.read(start, state.window)) {
        state.window_start = start;
        return Verdict::allow;
    }
    return probes_.refuses(cpu, change, {state.rip, address.value + kernel_.offset})
               ? Verdict::refuse
               : Verdict::allow;
}

// A string instruction comes here after each round.
void IntegrityService::after_write(CpuId id, Physical) {
    CpuState& state = cpus_[id];
    const auto start = state.window_start;
    Window now{};
    if (!start || !hypervisor_->memory.read(*start, now)) {
        return;
    }
    const Window before = std::exchange(state.window, now);
    if (const auto stray = first_stray_byte(before, now);
        stray && probes_.refuses(*hypervisor_->cpus[id], Change::text,
                                 {state.rip, start->value + *stray + kernel_.offset, before[*stray],
                                  now[*stray]})) {
        static_cast<void>(hypervisor_->memory.write(id, *start, before));
        state.window = before;
        state.window_start = start;
    }
}

} // namespace uw::integrity

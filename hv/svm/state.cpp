// Saves, restores and resets the guest's part of the VMCB.
#include "hv/svm/svm_vcpu.hpp"
#include "hv/x86/descriptors.hpp"
#include "hv/x86/instructions.hpp"

#include <cstring>

namespace uw::svm {
namespace {

// Calls `visit(part, offset)` for each, with its place in a Vcpu::State.
template <class Visit, class... Parts>
void lay_out(Visit visit, Parts&... parts) {
    static_assert((sizeof parts + ...) <= sizeof Vcpu::State{}.own);
    size_t offset = 0;
    ((visit(parts, offset), offset += sizeof parts), ...);
}

template <class Visit>
void for_each_part(auto& vmcb, auto& events, u32& nmis, Visit visit) {
    lay_out(visit, vmcb.segments, vmcb.core, vmcb.rest, vmcb.speculation_control,
            vmcb.control.injected, vmcb.control.interrupt_state, events, nmis);
}

} // namespace

void SvmVcpu::save(State& state) const {
    state.registers = registers_;
    state.activity = activity_;
    u32 nmis = queued_nmis_ + shared_.ipis.inbox(id_).nmis();
    for_each_part(vmcb_, events_, nmis, [&](const auto& part, size_t offset) {
        std::memcpy(reinterpret_cast<u8*>(state.own.data()) + offset, &part, sizeof part);
    });
}

void SvmVcpu::restore(const State& state) {
    u32 nmis = 0;
    for_each_part(vmcb_, events_, nmis, [&](auto& part, size_t offset) {
        std::memcpy(static_cast<void*>(&part),
                    reinterpret_cast<const u8*>(state.own.data()) + offset, sizeof part);
    });
    registers_ = state.registers;
    queued_nmis_ = nmis;
    shared_.ipis.inbox(id_).reset(state.activity == Activity::unstarted);
    steps_over_root_load_ = false;
    quiet_roots_.clear();
    flush_tlb();
    set_activity(state.activity);
}

void SvmVcpu::unstart() {
    shared_.ipis.inbox(id_).reset(true);
    on_init();
}

// The state after INIT (AMD APM volume 2, table 14-1).
Exit SvmVcpu::on_init() {
    using namespace x86;
    const auto at_zero = [](u32 attributes) {
        return Segment::from({0, attributes, segment::real_mode_limit, 0});
    };
    Segments& all = vmcb_.segments;
    all.es = all.ss = all.ds = all.fs = all.gs = at_zero(segment::data);
    all.cs = at_zero(segment::code);
    all.gdt = all.idt = at_zero(0);
    all.ldt = at_zero(segment::local_table);
    all.tr = at_zero(segment::busy_task);
    all.privilege = 0;
    all.efer = efer::svm;

    const u64 caching = vmcb_.core.cr0 & (cr0::cache_disable | cr0::not_write_through);
    vmcb_.core = {.cr4 = 0,
                  .cr3 = 0,
                  .cr0 = caching | cr0::extension_type,
                  .dr7 = dr7::at_reset,
                  .dr6 = dr6::at_reset,
                  .rflags = rflags::always_set,
                  .rip = 0};
    vmcb_.rest.rsp = vmcb_.rest.cr2 = 0;
    vmcb_.rest.shadow_stacks = {};
    reset_general_and_debug_registers();

    vmcb_.control.injected = {};
    vmcb_.control.interrupt_state = 0;
    events_ = {};
    steps_over_root_load_ = false;
    quiet_roots_.clear();
    flush_tlb();
    set_activity(Activity::unstarted);
    count(ExitReason::init);
    return exits::Stopped{};
}

} // namespace uw::svm

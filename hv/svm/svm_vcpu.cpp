// The guest's state, and the controls that services change.
#include "hv/svm/svm_vcpu.hpp"

#include "hv/x86/descriptors.hpp"

namespace uw::svm {

using orders::Register;

SvmVcpu::SvmVcpu(CpuId id, Shared& shared, GuestMemory& memory, const CpuidPolicy& cpuid, u64 root)
    : id_(id), shared_(shared), memory_(memory), cpuid_(cpuid), shared_root_(root),
      code_view_(root) {}

void SvmVcpu::guard_controls(bool on) {
    guards_controls_ = on;
    for (const Code code : {Code::change_cr0, Code::write_cr4, Code::lidt}) {
        vmcb_.control.intercept(code, on);
    }
    for (const x86::Msr msr : x86::system_call_msrs) {
        set_msr_trap(msr, Access::write, on);
    }
}

bool SvmVcpu::in_64_bit_mode() const {
    return (vmcb_.segments.efer & x86::efer::long_mode_active) != 0 &&
           vmcb_.segments.cs.has(x86::segment::long_mode);
}

Instruction SvmVcpu::next_instruction() const {
    if (in_64_bit_mode()) {
        return {instruction_pointer(), 64};
    }
    const Segment& cs = vmcb_.segments.cs;
    return {{static_cast<u32>(cs.base + vmcb_.core.rip)},
            cs.has(x86::segment::default_32_bit) ? 32U : 16U};
}

Paging SvmVcpu::paging() const {
    return (vmcb_.segments.efer & x86::efer::long_mode_active) != 0
               ? Paging::of_long_mode(vmcb_.core.cr3, cr4())
               : Paging::outside_long_mode(cr0());
}

x86::TablePointer SvmVcpu::interrupt_table() const {
    return {static_cast<u16>(vmcb_.segments.idt.limit), vmcb_.segments.idt.base};
}

void SvmVcpu::set_interrupt_table(x86::TablePointer table) {
    vmcb_.segments.idt.limit = table.limit;
    vmcb_.segments.idt.base = table.base;
}

u64 SvmVcpu::read_register(Register name) const {
    const Segments& segments = vmcb_.segments;
    switch (name) {
    case Register::rsp:
        return vmcb_.rest.rsp;
    case Register::rip:
        return vmcb_.core.rip;
    case Register::rflags:
        return rflags();
    case Register::es:
        return segments.es.selector;
    case Register::cs:
        return segments.cs.selector;
    case Register::ss:
        return segments.ss.selector;
    case Register::ds:
        return segments.ds.selector;
    case Register::fs:
        return segments.fs.selector;
    case Register::gs:
        return segments.gs.selector;
    case Register::fs_base:
        return segments.fs.base;
    case Register::gs_base:
        return segments.gs.base;
    case Register::kernel_gs_base:
        return vmcb_.rest.kernel_gs_base;
    case Register::cr0:
        return cr0();
    case Register::cr2:
        return vmcb_.rest.cr2;
    case Register::cr3:
        return vmcb_.core.cr3;
    case Register::cr4:
        return cr4();
    case Register::efer:
        return segments.efer & ~x86::efer::svm;
    case Register::gdt_base:
        return segments.gdt.base;
    case Register::idt_base:
        return segments.idt.base;
    case Register::lstar:
        return vmcb_.rest.lstar;
    default:
        return name <= Register::r15 ? registers_[static_cast<x86::Gpr>(name)] : 0;
    }
}

bool SvmVcpu::write_register(Register name, u64 value) {
    if (!may_write(name, value)) {
        return false;
    }
    (name == Register::rsp      ? vmcb_.rest.rsp
     : name == Register::rip    ? vmcb_.core.rip
     : name == Register::rflags ? vmcb_.core.rflags
                                : registers_[static_cast<x86::Gpr>(name)]) = value;
    return true;
}

// The TLB does not tell one set of nested tables from another.
void SvmVcpu::run_on(u64 view_root) {
    code_view_.rebase(view_root);
    flush_tlb();
}

void SvmVcpu::confine_to(Physical place) {
    code_view_.close();
    only_entrance_ = place;
}

void SvmVcpu::step_on(u64 view_root) {
    run_on(view_root);
    steps_on_view_ = true;
}

void SvmVcpu::leave_view() {
    run_on(shared_root_);
    steps_on_view_ = repeats_step_ = false;
    only_entrance_.reset();
}

void SvmVcpu::wake() {
    if (activity_ == Activity::unstarted) {
        shared_.ipis.inbox(id_).reset(false);
    }
    set_activity(Activity::running);
}

void SvmVcpu::set_activity(Activity activity) {
    activity_ = activity;
    activity == Activity::running ? busy_clock_.start(now()) : busy_clock_.stop(now());
}

} // namespace uw::svm

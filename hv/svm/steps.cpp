// AMD has no monitor trap flag. An instruction is stepped with the guest's own trap flag, which is
// set for just that entry. An event is delivered on tables from which its handler cannot be
// fetched.
#include "hv/svm/svm_vcpu.hpp"
#include "hv/x86/instructions.hpp"

namespace uw::svm {
namespace {

using x86::Gpr;
using x86::rflags::trap;

constexpr u64 debug_causes =
    x86::dr6::breakpoints | x86::dr6::register_access | x86::dr6::single_step;

void put_trap_flag(u64& flags, u64 from) {
    flags = (flags & ~trap) | (from & trap);
}

// DR6 may also show breakpoints that match but are off.
u64 enabled_breakpoints(u64 dr7) {
    u64 enabled = 0;
    for (unsigned index = 0; bit(index) <= x86::dr6::breakpoints; ++index) {
        enabled |= x86::dr7::enables(index).get(dr7) != 0 ? bit(index) : 0;
    }
    return enabled;
}

} // namespace

// Interrupts wait, but for later rounds of a string instruction, which may go on for long. An
// interrupt shadow is stepped through too, since an entry cannot be trusted to restore it.
void SvmVcpu::begin_step() {
    Control& control = vmcb_.control;
    step_ = {};
    if (!steps_on_view_ && !single_step_ && !steps_over_root_load_ &&
        events_.software_length == 0 && !has_nmi_waiting() &&
        (control.interrupt_state & interrupt_shadow) == 0) [[likely]] {
        return;
    }
    if (repeats_step_ && !single_step_) {
        control.intercept(Code::interrupt);
    } else {
        control.interrupts = interrupt_control::masked_by_host | x86::read_cr8();
    }
    if (control.injected.is_valid()) {
        step_.kind = Step::Kind::delivery;
    } else {
        begin_instruction_step();
    }
}

// A system call and its return replace the flag before the processor looks at it.
void SvmVcpu::begin_instruction_step() {
    Decoded decoded;
    step_.kind = Step::Kind::instruction;
    step_.mnemonic =
        decode_next(memory_, *this, decoded) ? decoded.mnemonic : ZYDIS_MNEMONIC_INVALID;
    step_.trap_flag = rflags() & trap;
    step_.dr6 = vmcb_.core.dr6;
    vmcb_.core.rflags |= trap;
    vmcb_.core.dr6 &= ~debug_causes;
    if (step_.mnemonic == ZYDIS_MNEMONIC_SYSCALL) {
        step_.flags_source = std::exchange(vmcb_.rest.flags_mask, vmcb_.rest.flags_mask & ~trap);
    } else if (step_.mnemonic == ZYDIS_MNEMONIC_SYSRET) {
        step_.flags_source = std::exchange(registers_[Gpr::r11], registers_[Gpr::r11] | trap);
    }
}

void SvmVcpu::end_step(bool has_run) {
    Control& control = vmcb_.control;
    control.intercept(Code::interrupt, false);
    if (const u64 before = std::exchange(control.interrupts, 0); before != 0) {
        if (const u64 priority = interrupt_control::task_priority.get(before);
            priority != x86::read_cr8()) {
            x86::write_cr8(priority);
        }
    }
    if (step_.kind == Step::Kind::delivery) {
        step_.is_done = has_run && !control.interrupted.is_valid() &&
                        (control.code == Code::nested_fault || control.code == Code::nmi ||
                         control.code == Code::smi);
        return;
    }
    u64& dr6 = vmcb_.core.dr6;
    const bool has_trapped = has_run && control.code == code_of(x86::Vector::debug);
    const u64 causes = has_trapped ? dr6 & debug_causes : 0;
    step_.is_done = (causes & x86::dr6::single_step) != 0;
    restore_trap_flag();
    step_.debug_causes = causes & (enabled_breakpoints(vmcb_.core.dr7) | x86::dr6::register_access |
                                   (step_.trap_flag != 0 ? x86::dr6::single_step : 0));
    const u64 stale = step_.debug_causes != 0 ? x86::dr6::breakpoints : 0;
    dr6 = (dr6 & ~debug_causes) | (step_.dr6 & debug_causes & ~stale);
}

void SvmVcpu::restore_trap_flag() {
    u64& flags = vmcb_.core.rflags;
    switch (step_.mnemonic) {
    case ZYDIS_MNEMONIC_SYSCALL:
        vmcb_.rest.flags_mask = step_.flags_source;
        if (step_.is_done) {
            put_trap_flag(registers_[Gpr::r11], step_.trap_flag);
            step_.trap_flag &= ~step_.flags_source;
        }
        break;
    case ZYDIS_MNEMONIC_SYSRET:
        put_trap_flag(registers_[Gpr::r11], step_.flags_source);
        step_.trap_flag = step_.is_done ? step_.flags_source & trap : step_.trap_flag;
        break;
    case ZYDIS_MNEMONIC_PUSHF:
    case ZYDIS_MNEMONIC_PUSHFD:
    case ZYDIS_MNEMONIC_PUSHFQ:
        if (step_.is_done && step_.trap_flag == 0) {
            clear_pushed_trap_flag();
        }
        break;
    case ZYDIS_MNEMONIC_POPF:
    case ZYDIS_MNEMONIC_POPFD:
    case ZYDIS_MNEMONIC_POPFQ:
    case ZYDIS_MNEMONIC_IRET:
    case ZYDIS_MNEMONIC_IRETD:
    case ZYDIS_MNEMONIC_IRETQ:
        if (step_.is_done) {
            return;
        }
        break;
    default:
        break;
    }
    put_trap_flag(flags, step_.trap_flag);
}

// Through the tables that the instruction ran on, so this writes only where that could.
void SvmVcpu::clear_pushed_trap_flag() {
    const u64 top = in_64_bit_mode() ? vmcb_.rest.rsp
                                     : static_cast<u32>(vmcb_.segments.ss.base + vmcb_.rest.rsp);
    const Translation place = memory_.translate(paging(), Virtual{top} + 1);
    if (!place || !memory_.is_ram(page_at(place.address))) {
        return;
    }
    if (const CodeView::Page page = code_view_.find(place.address); page.is_writable) {
        *pointer_to<u8>(page.frame + place.address.offset()) &= ~(trap >> 8);
    }
}

Exit SvmVcpu::finish_step() {
    count(ExitReason::step);
    events_.nmi_return = never;
    repeats_step_ = steps_on_view_; // Unless the view is left now.
    if (std::exchange(steps_over_root_load_, false)) {
        return exits::RootLoaded{vmcb_.core.cr3};
    }
    if (steps_on_view_ || single_step_) {
        return exits::Stepped{};
    }
    return exits::Handled{};
}

} // namespace uw::svm

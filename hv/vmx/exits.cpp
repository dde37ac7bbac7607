// Runs the guest, and turns VT-x's exits into the vendor-neutral ones.
#include "hv/base/clock.hpp"
#include "hv/emulate/cpuid_policy.hpp"
#include "hv/host/panic.hpp"
#include "hv/vmx/vmx_vcpu.hpp"
#include "hv/x86/descriptors.hpp"
#include "hv/x86/fallible.hpp"
#include "hv/x86/instructions.hpp"

namespace uw::vmx {

using x86::Gpr;
using x86::Vector;

namespace {

exits::PortAccess port_access_of(u64 details) {
    return {
        .port = static_cast<u16>(port_exit::port.get(details)),
        .size = static_cast<u8>(port_exit::size_less_one.get(details) + 1),
        .write = (details & port_exit::input) == 0,
    };
}

} // namespace

extern "C" [[gnu::used]] void resume_failed() {
    panic("VMRESUME failed", exit_info::instruction_error.read());
}

extern "C" [[gnu::used, gnu::flatten]] bool answer_at_once(VmxVcpu* vcpu) {
    return vcpu->answer_at_once();
}

Exit VmxVcpu::run() {
    if (!wind_timer(deadline_)) [[unlikely]] {
        return exits::Attention{};
    }
    if (is_entry_cancelled()) [[unlikely]] {
        return on_cancelled_entry();
    }
    answers_until_ = activity_ == Activity::running && !stepping_ ? deadline_ : 0;
    const bool is_shadowed = single_step_ && shadow_traced_step();
    resume_guest(&registers_, this);
    if (is_shadowed) [[unlikely]] {
        unshadow_traced_step();
    }
    return decode(static_cast<Reason>(exit_info::reason.read()));
}

// A guest that exits before the timer can expire must not be able to put the deadline off.
bool VmxVcpu::wind_timer(Ticks deadline) const {
    Ticks remaining = 0;
    if (__builtin_sub_overflow(deadline, now(), &remaining)) [[unlikely]] {
        return false;
    }
    guest::preemption_timer.write((remaining >> timer_shift_) + 1);
    return true;
}

// After the timer is wound: an NMI before this test is seen by it, and one after it zeroes the
// timer.
bool VmxVcpu::is_entry_cancelled() const {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return entry_cancelled_.load(std::memory_order_relaxed);
}

bool VmxVcpu::may_go_on() const {
    return wind_timer(answers_until_) && !is_entry_cancelled();
}

bool VmxVcpu::answer_at_once() {
    const auto reason = static_cast<Reason>(exit_info::reason.read());
    if (reason != Reason::cpuid) {
        return reason == Reason::port && answer_port_at_once();
    }
    if (!may_go_on()) [[unlikely]] {
        return false;
    }
    count(ExitReason::cpuid);
    cpuid_.emulate(*this);
    return true;
}

[[gnu::noinline, gnu::flatten]] bool VmxVcpu::answer_port_at_once() {
    constexpr u64 byte = port_exit::size_less_one.place(0);
    constexpr u64 doubleword = port_exit::size_less_one.place(3);
    const u64 details = exit_info::qualification.read();
    const u64 form =
        details & (port_exit::size_less_one.mask() | port_exit::input | port_exit::string);

    // Each form gets code of its own, with no further test of size or direction.
    const auto answer_if = [&](u64 known) {
        return form == known && quick_ports_->answer_at_once(
                                    port_access_of(known | (details & port_exit::port.mask())),
                                    registers_[Gpr::rax]);
    };
    if (quick_ports_ == nullptr || !may_go_on() ||
        !(answer_if(byte | port_exit::input) || answer_if(byte) || answer_if(doubleword))) {
        return false;
    }
    count(ExitReason::port);
    skip_instruction();
    return true;
}

Exit VmxVcpu::decode(Reason reason) {
    // System management mode can end a halt unseen.
    if (activity_ == Activity::halted && guest::activity.read() == ActivityState::active) {
        set_activity(Activity::running);
    }
    const auto counted = [this](ExitReason heading, Exit exit) {
        count(heading);
        return exit;
    };
    // The upper half has flags. Of those, only a failed entry concerns us, and it ends below.
    switch (static_cast<Reason>(static_cast<u32>(reason) & (entry_failed | low_bits(16)))) {
    case Reason::cpuid:
        cpuid_.emulate(*this);
        return counted(ExitReason::cpuid, exits::Handled{});
    case Reason::control_register:
        return on_control_register();
    case Reason::preemption_timer:
        return counted(ExitReason::timer, exits::Attention{});
    case Reason::hlt:
        return counted(ExitReason::halt, on_halt());
    case Reason::interrupt:
        set_activity(Activity::running);
        return counted(ExitReason::wake, exits::Woke{});
    case Reason::ept_violation:
        return counted(ExitReason::memory, on_ept_violation());
    case Reason::monitor_trap:
        return counted(ExitReason::step, exits::Stepped{});
    case Reason::exception_or_nmi:
        return on_exception_or_nmi();
    case Reason::nmi_window:
        on_nmi_window();
        return counted(ExitReason::nmi_window, exits::Handled{});
    case Reason::port:
        return counted(ExitReason::port, on_port());
    case Reason::rdmsr:
        return counted(ExitReason::msr, exits::MsrRead{});
    case Reason::wrmsr:
        return counted(ExitReason::msr, on_msr_write());
    case Reason::gdtr_or_idtr:
    case Reason::ldtr_or_tr:
        return counted(ExitReason::control_register, on_table_access(reason));
    case Reason::vmcall:
        return counted(ExitReason::hypercall, exits::Hypercall{});
    case Reason::init:
        return counted(ExitReason::init, on_init());
    case Reason::sipi:
        return counted(ExitReason::startup, on_sipi());
    case Reason::xsetbv:
        return counted(ExitReason::control_register, on_xsetbv());
    case Reason::triple_fault:
        return counted(ExitReason::other, exits::TripleFault{});
    case Reason::invd: // Dropping dirty lines would drop the hypervisor's too.
        x86::write_back_caches();
        skip_instruction();
        return counted(ExitReason::other, exits::Handled{});
    case Reason::mwait: // CPUID hides it, but firmware asked before we came. It may return early.
        skip_instruction();
        return counted(ExitReason::other, exits::Handled{});
    case Reason::task_switch:
        raise(Vector::general_protection);
        return counted(ExitReason::other, exits::Unsupported{"a 32-bit hardware task switch"});
    case Reason::getsec:
    case Reason::vmclear:
    case Reason::vmlaunch:
    case Reason::vmptrld:
    case Reason::vmptrst:
    case Reason::vmread:
    case Reason::vmresume:
    case Reason::vmwrite:
    case Reason::vmxoff:
    case Reason::vmxon:
    case Reason::invept:
    case Reason::invvpid:
    case Reason::seamcall:
    case Reason::tdcall: // CPUID offers none of these.
        raise(Vector::invalid_opcode);
        return counted(ExitReason::other, exits::Handled{});
    }
    panic("an exit that the controls do not allow, or a failed entry", static_cast<u32>(reason));
}

Exit VmxVcpu::on_port() {
    const u64 details = exit_info::qualification.read();
    const exits::PortAccess access = port_access_of(details);
    if ((details & port_exit::string) == 0) {
        return access;
    }
    const u64 address_size = port_exit::address_size.get(exit_info::instruction_details.read());
    return exits::PortString{
        .access = access,
        .repeated = (details & port_exit::repeated) != 0,
        .address_bits = static_cast<u8>(16 << address_size),
        .address = {exit_info::linear_address.read()},
    };
}

Exit VmxVcpu::on_ept_violation() {
    const u64 details = exit_info::qualification.read();
    if ((exit_info::interrupted_event.read() & event::valid) != 0) {
        repeat_interrupted_event();
    } else if ((details & ept_exit::iret_unblocked_nmis) != 0) {
        guest::blocking.set_bits(blocking::by_nmi); // That IRET has yet to happen.
    }
    using ept_exit::has_linear_address, ept_exit::after_page_walk;
    const bool walking = (details & (has_linear_address | after_page_walk)) == has_linear_address;
    return exits::MemoryFault{{exit_info::physical_address.read()},
                              static_cast<Access>(ept_exit::access.get(details)),
                              walking ? Origin::page_walk : Origin::guest};
}

// The hypervisor uses no vector registers, so XCR0 can simply be the guest's.
Exit VmxVcpu::on_xsetbv() {
    if (privilege() == 0 && x86::try_write_xcr(registers_[Gpr::rcx], registers_.pair())) {
        skip_instruction();
    } else {
        raise(Vector::general_protection);
    }
    return exits::Handled{};
}

Exit VmxVcpu::on_halt() {
    skip_instruction();
    set_activity(Activity::halted);
    return exits::Halted{};
}

// The state after INIT (Intel SDM volume 3, table 11-1). The exit has changed none of it.
Exit VmxVcpu::on_init() {
    using namespace x86;
    const u64 caching = guest::cr0.read() & (cr0::cache_disable | cr0::not_write_through);
    control::cr0_shadow.write(caching | cr0::extension_type);
    guest::cr0.write(caching | cr0::extension_type | cr0::numeric_error);
    write_cr2(0);
    guest::cr3.write(0);
    control::cr4_shadow.write(0);
    guest::cr4.write(cr4::vmx);
    guest::efer.write(0);
    control::entry.clear_bits(on_entry::long_mode);

    for (const Segment each : {es, cs, ss, ds, fs, gs, ldtr, tr}) {
        guest::selector[each].write(0);
        guest::base[each].write(0);
        guest::limit[each].write(segment::real_mode_limit);
        guest::attributes[each].write(segment::data);
    }
    guest::attributes[cs].write(segment::code);
    guest::attributes[ldtr].write(segment::local_table);
    guest::attributes[tr].write(segment::busy_task);
    guest::gdt_base.write(0);
    guest::gdt_limit.write(segment::real_mode_limit);
    guest::idt_base.write(0);
    guest::idt_limit.write(segment::real_mode_limit);

    reset_general_and_debug_registers();
    guest::rsp.write(0);
    guest::rip.write(0);
    guest::rflags.write(rflags::always_set);

    write_dr6(dr6::at_reset);
    guest::dr7.write(dr7::at_reset);
    guest::pending_debug.write(0);

    guest::blocking.write(0);
    queued_nmis_ = 0;
    control::primary.clear_bits(primary::nmi_window);
    control::cr3_target_count.write(0);
    invvpid(Scope::one_context, vpid);
    set_activity(Activity::unstarted);
    return exits::Stopped{};
}

Exit VmxVcpu::on_sipi() {
    const u64 start = sipi_exit::page.get(exit_info::qualification.read()) * page_size;
    guest::selector[cs].write(start >> x86::segment::real_mode_shift);
    guest::base[cs].write(start);
    guest::blocking.write(0);
    set_activity(Activity::running);
    return exits::Started{};
}

} // namespace uw::vmx

// Exceptions, NMIs and the end of an instruction, as the guest must see them.
#include "hv/vmx/vmx_vcpu.hpp"
#include "hv/x86/descriptors.hpp"
#include "hv/x86/instructions.hpp"

namespace uw::vmx {
namespace {

using x86::Vector;

constexpr u32 make_event(u32 type, Vector vector) {
    return event::valid | event::type.place(type) | static_cast<u32>(vector);
}

} // namespace

void VmxVcpu::skip_instruction() {
    skip_bytes(exit_info::instruction_length.read());
}

void VmxVcpu::skip_bytes(unsigned length) {
    const u64 from = guest::rip.read();
    const u64 to = from + length;
    guest::rip.write(to);
    const u64 unusual = (rflags() & (x86::rflags::trap | x86::rflags::resume)) |
                        (guest::blocking.read() & blocking::shadow) | ((from ^ to) >> 32);
    if (unusual != 0) [[unlikely]] {
        finish_unusual_instruction(to);
    }
}

[[gnu::noinline]] void VmxVcpu::finish_unusual_instruction(u64 next) {
    if (!in_64_bit_mode()) {
        guest::rip.write(static_cast<u32>(next));
    }
    guest::blocking.clear_bits(blocking::shadow);
    guest::rflags.clear_bits(x86::rflags::resume);
    if ((rflags() & x86::rflags::trap) != 0 &&
        (guest::debug_control.read() & x86::debug_control::step_on_branches) == 0) {
        guest::pending_debug.set_bits(x86::dr6::single_step);
    }
}

bool VmxVcpu::is_access_plain() const {
    return (exit_info::interrupted_event.read() & event::valid) == 0 &&
           (guest::dr7.read() & x86::dr7::all_enables) == 0;
}

void VmxVcpu::inject(u32 description, u32 error_code) {
    control::entry_event.write(description & event::injectable);
    control::entry_error_code.write(error_code);
    if (event::type.get(description) >= event::first_software_type) {
        control::entry_instruction_length.write(exit_info::instruction_length.read());
    }
    // Delivery ends a halt and an interrupt shadow, and some entries fail if they are left set.
    guest::blocking.clear_bits(blocking::shadow);
    if (activity_ == Activity::halted || guest::activity.read() == ActivityState::halted) {
        set_activity(Activity::running);
    }
}

void VmxVcpu::raise(Vector vector, u32 error_code) {
    const bool protected_mode = (guest::cr0.read() & x86::cr0::protection) != 0;
    guest::rflags.set_bits(x86::rflags::resume); // As a fault leaves it on the stack.
    inject(make_event(event::hardware_exception, vector) |
               (protected_mode && has_error_code(vector) ? event::has_error_code : 0),
           error_code);
}

void VmxVcpu::deliver_breakpoint() {
    inject(exit_info::event.read());
}

// An exit takes the place of a page fault's write to CR2.
void VmxVcpu::deliver_fault(const exits::Fault& fault) {
    if (fault.vector == Vector::page_fault) {
        x86::write_cr2(fault.address.value);
    }
    raise(fault.vector, fault.error_code);
}

// Services hear only of faults that would come again: not of one amid a delivery or an NMI's end.
Exit VmxVcpu::on_fault(u32 description) {
    const auto vector = static_cast<Vector>(event::vector.get(description));
    const exits::Fault fault{
        vector,
        (description & event::has_error_code) != 0 ? exit_info::error_code.read() : 0,
        {vector == Vector::page_fault ? exit_info::qualification.read() : 0}};
    const u32 interrupted = exit_info::interrupted_event.read();
    if ((interrupted & event::valid) == 0 && (description & event::iret_unblocked_nmis) == 0) {
        return fault;
    }
    deliver_fault(fault);
    const auto first = static_cast<Vector>(event::vector.get(interrupted));
    if ((interrupted & event::valid) != 0 &&
        event::type.get(interrupted) == event::hardware_exception && escalates(first, vector)) {
        if (first == Vector::double_fault) {
            return exits::TripleFault{};
        }
        raise(Vector::double_fault);
    }
    return exits::Handled{};
}

void VmxVcpu::repeat_interrupted_event() {
    const u32 description = exit_info::interrupted_event.read();
    if (event::type.get(description) == event::nmi) {
        guest::blocking.clear_bits(blocking::by_nmi); // The half-done delivery set it.
    }
    inject(description, exit_info::interrupted_error_code.read());
}

Exit VmxVcpu::on_exception_or_nmi() {
    const u32 description = exit_info::event.read();
    if (event::type.get(description) == event::nmi) {
        count(ExitReason::nmi);
        return exits::Nmi{};
    }
    const auto vector = static_cast<Vector>(event::vector.get(description));
    if (vector == Vector::breakpoint) {
        count(ExitReason::breakpoint);
        return exits::Breakpoint{};
    }
    count(ExitReason::exception);
    if (vector == Vector::debug) {
        reflect_debug_exception(description);
    } else if (vector == Vector::alignment_check) {
        raise(vector);
    } else {
        return on_fault(description);
    }
    return exits::Handled{};
}

// An exit takes the place of the updates that delivery makes (Intel SDM volume 3, section 29.1).
void VmxVcpu::reflect_debug_exception(u32 description) {
    using namespace x86::dr6;
    const u64 causes = exit_info::qualification.read();
    const u64 kept = (x86::read_dr6() & ~breakpoints) | transaction;
    x86::write_dr6((kept | (causes & (breakpoints | register_access | single_step))) &
                   ~(causes & (bus_lock | transaction)));
    guest::dr7.clear_bits(x86::dr7::general_detect);
    guest::debug_control.clear_bits(x86::debug_control::last_branch);
    inject(description);
}

void VmxVcpu::cancel_entry() {
    entry_cancelled_.store(true, std::memory_order_relaxed);
    guest::preemption_timer.write(0);
}

void VmxVcpu::queue_nmi() {
    ++queued_nmis_;
}

// An NMI is always delivered from a window exit. The processor then judges when the guest can take
// it, and nothing else is being injected at the same time.
[[gnu::noinline]] Exit VmxVcpu::on_cancelled_entry() {
    entry_cancelled_ = false;
    if (activity_ == Activity::unstarted) {
        queued_nmis_ = 0;
    }
    // A processor holds one NMI back while it handles another, and merges any more with that one.
    const u32 limit = (guest::blocking.read() & blocking::by_nmi) != 0 ? 1 : 2;
    if (queued_nmis_ > limit) {
        queued_nmis_ = limit;
    }
    if (queued_nmis_ != 0) {
        control::primary.set_bits(primary::nmi_window);
    }
    return exits::Attention{};
}

void VmxVcpu::on_nmi_window() {
    if (--queued_nmis_ == 0) {
        control::primary.clear_bits(primary::nmi_window);
    }
    inject(make_event(event::nmi, Vector::nmi));
}

} // namespace uw::vmx

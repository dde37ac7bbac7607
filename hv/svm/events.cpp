// Exceptions, NMIs and the end of an instruction, as the guest must see them.
#include "hv/svm/svm_vcpu.hpp"

namespace uw::svm {
namespace {

using x86::Vector;
using Type = Event::Type;

// An exit may describe any event as an exception, but an entry takes that type only for real ones.
Event with_true_type(Event event) {
    const Vector vector = event.vector();
    if (!event.is_valid() || event.type() != Type::exception) {
        return event;
    }
    if (vector == Vector::breakpoint || vector == Vector::overflow) {
        return {Type::software, vector};
    }
    if (vector == Vector::nmi) {
        return {Type::nmi, vector};
    }
    return vector > Vector::control_protection ? Event{Type::external, vector} : event;
}

} // namespace

void SvmVcpu::skip_bytes(unsigned length) {
    Core& core = vmcb_.core;
    core.rip = in_64_bit_mode() ? core.rip + length : static_cast<u32>(core.rip + length);
    core.rflags &= ~x86::rflags::resume;
    vmcb_.control.interrupt_state &= ~interrupt_shadow;
    if ((core.rflags & x86::rflags::trap) != 0) [[unlikely]] {
        inject_debug_exception(x86::dr6::single_step);
    }
}

// Delivery ends a halt and an interrupt shadow.
void SvmVcpu::inject(Event event) {
    vmcb_.control.injected = event;
    vmcb_.control.interrupt_state &= ~interrupt_shadow;
    if (activity_ == Activity::halted) {
        set_activity(Activity::running);
    }
}

void SvmVcpu::raise(Vector vector, u32 error_code) {
    vmcb_.core.rflags |= x86::rflags::resume; // As a fault leaves it on the stack.
    Event event{Type::exception, vector};
    if ((cr0() & x86::cr0::protection) != 0 && x86::has_error_code(vector)) {
        event.add_error_code(error_code);
    }
    inject(event);
}

void SvmVcpu::inject_debug_exception(u64 causes) {
    vmcb_.core.dr6 |= causes;
    vmcb_.core.dr7 &= ~x86::dr7::general_detect;
    inject({Type::exception, Vector::debug});
}

// An exit takes the place of a page fault's write to CR2.
void SvmVcpu::deliver_fault(const exits::Fault& fault) {
    if (fault.vector == Vector::page_fault) {
        vmcb_.rest.cr2 = fault.address.value;
    }
    raise(fault.vector, fault.error_code);
}

// Not every processor can push an address other than RIP. So RIP moves on first, and the delivery
// is a step, so that a fault in it can take that back.
void SvmVcpu::deliver_software_interrupt(Vector vector, unsigned length) {
    vmcb_.core.rip += length;
    vmcb_.core.rflags &= ~x86::rflags::resume;
    events_.software_length = length;
    inject({Type::software, vector});
}

// An INT that the processor itself was delivering simply runs again.
void SvmVcpu::repeat_interrupted_event() {
    const Event event = with_true_type(vmcb_.control.interrupted);
    if (!event.is_valid()) {
        events_.software_length = 0;
    } else if (event.type() != Type::software || events_.software_length != 0) {
        inject(event);
    }
}

Exit SvmVcpu::on_exception(Vector vector) {
    if (vector == Vector::debug) {
        events_.software_length = 0;
        return on_debug_exception();
    }
    if (vector == Vector::breakpoint || vector == Vector::overflow) {
        return on_software_interrupt();
    }
    Decoded decoded;
    if (vector == Vector::invalid_opcode && decode_next(memory_, *this, decoded) &&
        decoded.mnemonic == ZYDIS_MNEMONIC_VMCALL) {
        count(ExitReason::hypercall);
        return exits::Hypercall{};
    }
    count(ExitReason::exception);
    return on_fault(vector);
}

// Services hear only of faults that would come again: not of one amid a delivery.
Exit SvmVcpu::on_fault(Vector vector) {
    const Control& control = vmcb_.control;
    const exits::Fault fault{vector,
                             x86::has_error_code(vector) ? static_cast<u32>(control.details) : 0,
                             {vector == Vector::page_fault ? control.more_details : 0}};
    const Event first = with_true_type(control.interrupted);
    if (const u64 length = std::exchange(events_.software_length, 0); first.is_valid()) {
        vmcb_.core.rip -= length;
    } else if ((x86::set_of(vector) & tracked_faults_) != 0) {
        return fault;
    }
    deliver_fault(fault);
    if (first.is_valid() && first.type() == Type::exception && escalates(first.vector(), vector)) {
        if (first.vector() == Vector::double_fault) {
            return exits::TripleFault{};
        }
        raise(Vector::double_fault);
    }
    return exits::Handled{};
}

// The processor has set DR6 already, and a step has taken out what was its own.
Exit SvmVcpu::on_debug_exception() {
    if (!step_.is_done || step_.debug_causes != 0) {
        inject_debug_exception(step_.debug_causes);
    }
    if (step_.is_done) {
        return finish_step();
    }
    count(ExitReason::exception);
    return exits::Handled{};
}

// The INT3 may be in a substitute for the page, where the guest reads something else.
Exit SvmVcpu::on_software_interrupt() {
    const Translation place = memory_.translate(paging(), next_instruction().address);
    const bool is_int3 = vmcb_.control.code == code_of(Vector::breakpoint) ||
                         (place && memory_.is_ram(page_at(place.address)) &&
                          *pointer_to<u8>(code_view_.find(place.address).frame +
                                          place.address.offset()) == x86::int3);
    if (is_int3 && tracks_breakpoints_) {
        count(ExitReason::breakpoint);
        return exits::Breakpoint{};
    }
    count(ExitReason::exception);
    Decoded decoded;
    if (is_int3) {
        deliver_breakpoint();
    } else if (!decode_next(memory_, *this, decoded)) {
        raise(Vector::general_protection);
        return exits::Unsupported{"an INT instruction in code that cannot be read"};
    } else if (decoded.mnemonic == ZYDIS_MNEMONIC_INT) {
        deliver_software_interrupt(static_cast<Vector>(decoded.raw.imm[0].value.u), decoded.length);
    } else if (decoded.mnemonic == ZYDIS_MNEMONIC_INT3) {
        deliver_software_interrupt(Vector::breakpoint, decoded.length);
    } else if (decoded.mnemonic == ZYDIS_MNEMONIC_INTO) {
        deliver_software_interrupt(Vector::overflow, decoded.length);
    }
    return exits::Handled{}; // Or another CPU has changed the instruction, which now runs anew.
}

// There is no exit for the moment at which the guest can take an NMI, so it is stepped until then.
// A processor holds one NMI back while it handles another, and merges any more with that one.
void SvmVcpu::offer_nmi() {
    const u32 limit = events_.blocks_nmis ? 1 : 2;
    if (queued_nmis_ > limit) {
        queued_nmis_ = limit;
    }
    const Control& control = vmcb_.control;
    if (!events_.blocks_nmis && vmcb_.core.rip != events_.nmi_return &&
        !control.injected.is_valid() && (control.interrupt_state & interrupt_shadow) == 0) {
        --queued_nmis_;
        events_.blocks_nmis = true;
        inject({Type::nmi, Vector::nmi});
    }
}

} // namespace uw::svm

// Turns AMD-V's exits into the vendor-neutral ones.
#include "hv/emulate/cpuid_policy.hpp"
#include "hv/host/panic.hpp"
#include "hv/svm/svm_vcpu.hpp"
#include "hv/x86/instructions.hpp"

namespace uw::svm {
namespace {

using x86::Gpr;
using Target = exits::ControlWrite::Target;

// With no prefix. It is for code that cannot be read, on a processor that does not tell.
unsigned plain_length(Code code) {
    switch (code) {
    case Code::hlt:
    case Code::icebp:
        return 1;
    case Code::cpuid:
    case Code::msr:
    case Code::invd:
        return 2;
    default:
        return 3;
    }
}

} // namespace

Exit SvmVcpu::decode() {
    Control& control = vmcb_.control;
    const auto counted = [this](ExitReason heading, Exit exit) {
        count(heading);
        return exit;
    };
    control.injected = {};
    if (const u32 vector = static_cast<u32>(control.code) - static_cast<u32>(Code::first_exception);
        vector < x86::exception_vectors) {
        return on_exception(static_cast<x86::Vector>(vector));
    }
    repeat_interrupted_event();
    if (step_.is_done) {
        return finish_step();
    }
    switch (control.code) {
    case Code::cpuid:
        cpuid_.emulate(*this);
        return counted(ExitReason::cpuid, exits::Handled{});
    case Code::write_cr3:
        return counted(ExitReason::cr3, on_cr3_write());
    case Code::nested_fault:
        return counted(ExitReason::memory, on_nested_fault());
    case Code::hlt:
        skip_instruction();
        if (control.injected.is_valid()) { // A single step's trap ends the halt at once.
            return counted(ExitReason::halt, exits::Handled{});
        }
        set_activity(Activity::halted);
        return counted(ExitReason::halt, exits::Halted{});
    case Code::nmi: // The hypervisor's own handler has had it by now.
        return counted(ExitReason::nmi, exits::Attention{});
    case Code::smi:
        return counted(ExitReason::other, exits::Attention{});
    case Code::interrupt: // Amid a string instruction's steps, which this ends.
        return counted(ExitReason::other, exits::Handled{});
    case Code::port:
        return counted(ExitReason::port, on_port());
    case Code::msr:
        return counted(ExitReason::msr,
                       (control.details & msr_exit_write) != 0 ? on_msr_write() : on_msr_read());
    case Code::vmmcall:
        return counted(ExitReason::hypercall, exits::Hypercall{});
    case Code::software_interrupt:
        return on_software_interrupt();
    case Code::iret:
        events_.blocks_nmis = false;
        events_.nmi_return = vmcb_.core.rip;
        return counted(ExitReason::nmi_window, exits::Attention{});
    case Code::icebp:
        skip_instruction();
        inject_debug_exception(0);
        return counted(ExitReason::exception, exits::Handled{});
    case Code::change_cr0:
        return on_guarded_write(Target::cr0, cr0(), x86::cr0::write_protect);
    case Code::write_cr4:
        return on_guarded_write(Target::cr4, cr4(), x86::cr4::protections);
    case Code::lidt:
        return counted(ExitReason::control_register, exits::ControlWrite{Target::idt});
    case Code::init: // From a device. The processor has raised #SX in its place.
        shared_.ipis.inbox(id_).send_init();
        return exits::Attention{};
    case Code::shutdown:
        return counted(ExitReason::other, exits::TripleFault{});
    case Code::invd: // Dropping dirty lines would drop the hypervisor's too.
        x86::write_back_caches();
        [[fallthrough]];
    case Code::mwait: // CPUID hides it, but firmware asked before we came. It may return early.
        skip_instruction();
        return counted(ExitReason::other, exits::Handled{});
    case Code::invlpga:
    case Code::vmrun:
    case Code::vmload:
    case Code::vmsave:
    case Code::stgi:
    case Code::clgi:
    case Code::skinit: // CPUID offers none of these.
        raise(x86::Vector::invalid_opcode);
        return counted(ExitReason::other, exits::Handled{});
    case Code::invalid_state:
        return counted(ExitReason::other, on_invalid_state());
    default:
        panic("an exit that the controls do not allow", static_cast<u32>(control.code));
    }
}

// QEMU exits so for a bad value for CR3 or CR4, where a processor faults. It also lets the guest
// give CR0 a value that it then refuses to run. Such a CPU stays where it is, until a rollback.
[[gnu::noinline]] Exit SvmVcpu::on_invalid_state() {
    if (u64 value = 0; decode_moved_value(value)) {
        raise(x86::Vector::general_protection);
    }
    return exits::Unsupported{"a state of the CPU that AMD-V refuses to run"};
}

unsigned SvmVcpu::instruction_length() const {
    const Control& control = vmcb_.control;
    if (control.code == Code::port) {
        return control.more_details - vmcb_.core.rip;
    }
    if (has_next_rip_ && control.next_rip != 0) {
        return control.next_rip - vmcb_.core.rip;
    }
    Decoded decoded;
    return decode_next(memory_, *this, decoded) ? decoded.length : plain_length(control.code);
}

// INS always uses ES. For OUTS the last segment prefix counts.
Virtual SvmVcpu::string_operand(const Decoded& decoded, bool is_output) const {
    const Segments& all = vmcb_.segments;
    const std::array named{&all.es, &all.cs, &all.ss, &all.ds, &all.fs, &all.gs};
    const Segment* segment = is_output ? &all.ds : &all.es;
    for (u8 index = 0; is_output && index < decoded.raw.prefix_count; ++index) {
        const auto* found =
            std::ranges::find(x86::segment_prefixes, decoded.raw.prefixes[index].value);
        segment = found != x86::segment_prefixes.end()
                      ? named[found - x86::segment_prefixes.begin()]
                      : segment;
    }
    const u64 offset =
        registers_[is_output ? Gpr::rsi : Gpr::rdi] & ~u64{0} >> (64 - decoded.address_width);
    if (!in_64_bit_mode()) {
        return {static_cast<u32>(segment->base + offset)};
    }
    return {offset + (segment == &all.fs || segment == &all.gs ? segment->base : 0)};
}

Exit SvmVcpu::on_port() {
    const u64 details = vmcb_.control.details;
    const exits::PortAccess access{
        .port = static_cast<u16>(port_exit::port.get(details)),
        .size = static_cast<u8>(port_exit::size.get(details)),
        .write = (details & port_exit::input) == 0,
    };
    if ((details & port_exit::string) == 0) {
        if (quick_ports_ == nullptr ||
            !quick_ports_->answer_at_once(access, registers_[Gpr::rax])) {
            return access;
        }
        skip_instruction();
        return exits::Handled{};
    }
    Decoded decoded;
    if (!decode_next(memory_, *this, decoded)) {
        raise(x86::Vector::general_protection);
        return exits::Unsupported{"a string instruction for a port, in code that cannot be read"};
    }
    return exits::PortString{
        .access = access,
        .repeated = (details & port_exit::repeated) != 0,
        .address_bits = decoded.address_width,
        .address = string_operand(decoded, access.write),
    };
}

bool SvmVcpu::may_enter(Physical page) const {
    return !only_entrance_ || only_entrance_->page() != page ||
           memory_.translate(paging(), next_instruction().address).address == *only_entrance_;
}

Exit SvmVcpu::on_nested_fault() {
    const u64 details = vmcb_.control.details;
    const Physical address{vmcb_.control.more_details};
    const bool is_walk = (details & nested_exit::page_walk) != 0;
    const bool is_fetch = !is_walk && (details & nested_exit::fetch) != 0;
    if (is_fetch && code_view_.find(address).is_runnable && may_enter(address.page())) {
        code_view_.follow(address.page(), next_instruction().address);
        flush_tlb();
        return exits::Attention{};
    }
    invalidate_second_level(); // The tables may allow more by now than our copy does.
    if (is_walk) {
        return exits::MemoryFault{address, Access::read | Access::write, Origin::page_walk};
    }
    const bool is_write = (details & nested_exit::write) != 0;
    return exits::MemoryFault{address,
                              is_fetch   ? Access::execute
                              : is_write ? Access::write
                                         : Access::read,
                              Origin::guest};
}

// Of a move to a control register.
bool SvmVcpu::decode_moved_value(u64& value) const {
    Decoded decoded;
    if (!decode_next(memory_, *this, decoded) || decoded.mnemonic != ZYDIS_MNEMONIC_MOV) {
        return false;
    }
    const u64 whole = read_register(rm_field(decoded));
    value = in_64_bit_mode() ? whole : static_cast<u32>(whole);
    return true;
}

Exit SvmVcpu::on_cr3_write() {
    u64 value = 0;
    if (!decode_moved_value(value)) {
        steps_over_root_load_ = true;
        return exits::Attention{};
    }
    const bool keep_tlb = (cr4() & x86::cr4::pcid) != 0 && (value & x86::cr3::keep_tlb) != 0;
    const u64 cr3 = keep_tlb ? value & ~x86::cr3::keep_tlb : value;
    if ((cr3 & cr3_reserved_) != 0) {
        raise(x86::Vector::general_protection);
        return exits::Handled{};
    }
    skip_instruction(); // While its code is still mapped.
    vmcb_.core.cr3 = cr3;
    if (!keep_tlb) {
        flush_tlb();
    }
    if (std::ranges::count(quiet_roots_, value) != 0) {
        return exits::Handled{};
    }
    return exits::RootLoaded{value};
}

// There is no mask for single bits, so harmless writes exit too.
Exit SvmVcpu::on_guarded_write(Target target, u64 old_value, u64 guarded) {
    count(ExitReason::control_register);
    u64 value = 0;
    if (decode_moved_value(value) && ((value ^ old_value) & guarded) != 0) {
        return exits::ControlWrite{target, old_value, value};
    }
    return exits::ControlWrite{Target::other};
}

} // namespace uw::svm

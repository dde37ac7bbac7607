// Exits for the instructions with which a kernel could give up its own protections.
#include "hv/vmx/vmx_vcpu.hpp"
#include "hv/x86/instructions.hpp"

namespace uw::vmx {
namespace {

using x86::Msr, x86::system_call_msrs;
using Target = exits::ControlWrite::Target;

// With the shadow equal to the register, only a write that changes one of the bits exits.
void mask_bits(Field<u64> real, Field<u64> mask, Field<u64> shadow, u64 bits, bool on) {
    mask.put_bits(bits, on);
    shadow.write((shadow.read() & ~bits) | (real.read() & bits));
}

} // namespace

void VmxVcpu::guard_controls(bool on) {
    guards_controls_ = on;
    mask_bits(guest::cr0, control::cr0_mask, control::cr0_shadow, x86::cr0::write_protect, on);
    mask_bits(guest::cr4, control::cr4_mask, control::cr4_shadow, x86::cr4::protections, on);
    control::secondary.put_bits(secondary::table_exits, on);
    for (const Msr msr : system_call_msrs) {
        if (const auto index = msr_bit(msr, Access::write)) {
            on ? msr_bitmap_.set(*index) : msr_bitmap_.clear(*index);
        }
    }
}

std::optional<exits::ControlWrite> VmxVcpu::guarded_register(u64 target, u64 value) const {
    if (guards_controls_ && target == 0 && ((cr0() ^ value) & x86::cr0::write_protect) != 0) {
        return exits::ControlWrite{Target::cr0, cr0(), value};
    }
    if (guards_controls_ && target == 4 && ((cr4() ^ value) & x86::cr4::protections) != 0) {
        return exits::ControlWrite{Target::cr4, cr4(), value};
    }
    return std::nullopt;
}

u64 VmxVcpu::system_call_msr(Msr msr) const {
    return msr == Msr::sysenter_cs    ? guest::sysenter_cs.read()
           : msr == Msr::sysenter_eip ? guest::sysenter_eip.read()
                                      : x86::read(msr);
}

Exit VmxVcpu::on_msr_write() {
    const auto msr = static_cast<Msr>(registers_[x86::Gpr::rcx]);
    if (guards_controls_ && std::ranges::count(system_call_msrs, msr) != 0) {
        return exits::ControlWrite{Target::msr, system_call_msr(msr), registers_.pair()};
    }
    return exits::MsrWrite{};
}

// One control covers the loads and stores of all four table registers.
Exit VmxVcpu::on_table_access(Reason reason) {
    const bool is_lidt =
        reason == Reason::gdtr_or_idtr &&
        table_exit::instruction.get(exit_info::instruction_details.read()) == table_exit::lidt;
    return exits::ControlWrite{is_lidt ? Target::idt : Target::other};
}

x86::TablePointer VmxVcpu::interrupt_table() const {
    return {static_cast<u16>(guest::idt_limit.read()), guest::idt_base.read()};
}

void VmxVcpu::set_interrupt_table(x86::TablePointer table) {
    guest::idt_limit.write(table.limit);
    guest::idt_base.write(table.base);
}

} // namespace uw::vmx

// What the back ends have in common.
#include "hv/cpu/vcpu.hpp"

#include "hv/x86/instructions.hpp"

namespace uw {

bool Vcpu::may_write(orders::Register name, u64 value) const {
    if (name == orders::Register::rip) {
        return next_instruction().bits == 64 ? x86::is_canonical({value}, paging().levels())
                                             : value <= low_bits(32);
    }
    if (name == orders::Register::rflags) {
        return ((value ^ rflags()) & ~(x86::rflags::arithmetic | x86::rflags::direction)) == 0;
    }
    return name <= orders::Register::r15;
}

void Vcpu::reset_general_and_debug_registers() {
    registers_ = {};
    registers_[x86::Gpr::rdx] = x86::cpuid(x86::leaf::features).eax;
    x86::write_dr0(0);
    x86::write_dr1(0);
    x86::write_dr2(0);
    x86::write_dr3(0);
}

} // namespace uw

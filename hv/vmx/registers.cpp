// The guest's registers by name, for the host and for probes.
#include "hv/vmx/vmx_vcpu.hpp"
#include "hv/x86/instructions.hpp"

namespace uw::vmx {
namespace {

using orders::Register;

static_assert(static_cast<u8>(Register::r15) == static_cast<u8>(x86::Gpr::r15) &&
              static_cast<u8>(Register::gs) - static_cast<u8>(Register::es) == gs);

} // namespace

u64 VmxVcpu::read_register(Register name) const {
    switch (name) {
    case Register::rsp:
        return guest::rsp.read();
    case Register::rip:
        return guest::rip.read();
    case Register::rflags:
        return rflags();
    case Register::es:
    case Register::cs:
    case Register::ss:
    case Register::ds:
    case Register::fs:
    case Register::gs:
        return guest::selector[static_cast<u8>(name) - static_cast<u8>(Register::es)].read();
    case Register::fs_base:
        return guest::base[fs].read();
    case Register::gs_base:
        return guest::base[gs].read();
    case Register::cr0:
        return cr0();
    case Register::cr3:
        return guest::cr3.read();
    case Register::cr4:
        return cr4();
    case Register::efer:
        return guest::efer.read();
    case Register::gdt_base:
        return guest::gdt_base.read();
    case Register::idt_base:
        return guest::idt_base.read();
    // An exit leaves these three as they are, and the hypervisor does not use them.
    case Register::cr2:
        return x86::read_cr2();
    case Register::kernel_gs_base:
        return x86::read(x86::Msr::kernel_gs_base);
    case Register::lstar:
        return x86::read(x86::Msr::lstar);
    default:
        return name <= Register::r15 ? registers_[static_cast<x86::Gpr>(name)] : 0;
    }
}

bool VmxVcpu::write_register(Register name, u64 value) {
    if (!may_write(name, value)) {
        return false;
    }
    if (name == Register::rsp) {
        guest::rsp.write(value);
    } else if (name == Register::rip) {
        guest::rip.write(value);
    } else if (name == Register::rflags) {
        guest::rflags.write(value);
    } else {
        registers_[static_cast<x86::Gpr>(name)] = value;
    }
    return true;
}

} // namespace uw::vmx

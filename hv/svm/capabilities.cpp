#include "hv/svm/capabilities.hpp"

#include "hv/x86/apic.hpp"
#include "hv/x86/instructions.hpp"

namespace uw::svm {

Refusal check_capabilities() {
    using x86::Msr;
    if (!x86::has(x86::feature::svm)) {
        return "this CPU has no AMD-V: enable SVM in the firmware's setup, or nested "
               "virtualization if this is a virtual machine";
    }
    if ((x86::read(Msr::svm_control) & x86::svm_control::disabled) != 0) {
        return "AMD-V is locked off: enable SVM in the firmware's setup";
    }
    if ((x86::read(Msr::efer) & x86::efer::svm) != 0) {
        return "AMD-V is already in use: start no other hypervisor before Underwatch";
    }
    if (!x86::has(feature::nested_paging)) {
        return "this CPU's AMD-V has no nested paging: use a CPU of 2017 (Zen) or later";
    }
    if ((x86::read_cr4() & x86::cr4::five_levels) != 0) {
        return "the firmware uses five levels of paging: turn that off in its setup";
    }
    if (const u64 base = x86::read(Msr::apic_base);
        (base & x86::apic_base::enabled) == 0 ||
        (base & x86::entry::frame) != apic::message_address ||
        ((base & x86::apic_base::x2apic) != 0 &&
         x86::read(Msr::x2apic_first + static_cast<u32>(apic::Register::id)) >=
             low_bits(apic::message_destination.width))) {
        return "the HPET cannot reach this CPU's APIC: use an AMD machine with at most 255 CPUs";
    }
    return nullptr;
}

} // namespace uw::svm

#include "hv/emulate/msrs.hpp"

#include "hv/hypervisor.hpp"
#include "hv/x86/fallible.hpp"

namespace uw {
namespace {

using x86::Msr;

// Bits that the guest may not set. Most belong to features that CPUID does not offer it.
struct ForbiddenBits {
    Msr msr;
    u64 bits;
};

constexpr std::array forbidden_bits{
    ForbiddenBits{Msr::misc_enable, x86::misc_enable::forbid_no_execute}, // We need that feature.
    ForbiddenBits{Msr::supervisor_xstate, x86::xstate::trace},
    ForbiddenBits{Msr::trace_control, ~u64{0}},
    ForbiddenBits{Msr::pebs_enable, ~u64{0}},
    ForbiddenBits{Msr::debug_store, ~u64{0}},
    ForbiddenBits{Msr::feedback_table, ~u64{0}},
};

// Each of these is out of the bitmaps' reach, or is trapped in `take_over`.
bool is_absent(Msr msr) {
    return (msr >= Msr::vmx_basic && msr <= Msr::vmx_last) ||
           (msr >= Msr::outer_hypervisor_first && msr <= Msr::outer_hypervisor_last);
}

} // namespace

Msrs::Msrs(Cpu& cpu) : cpu_(cpu), time_(cpu.vcpu()), mtrrs_(hardware_mtrrs()) {}

Mtrrs Msrs::hardware_mtrrs() {
    return {x86::read, x86::physical_address_bits()};
}

void Msrs::take_over() {
    Vcpu& vcpu = cpu_.vcpu();
    time_.take_over();
    mtrrs_.for_each_msr([&](Msr msr) { vcpu.trap_msr(msr, Access::read | Access::write); });
    for (const ForbiddenBits& each : forbidden_bits) {
        vcpu.trap_msr(each.msr, Access::write);
    }
    for (Msr msr = Msr::vmx_basic; msr <= Msr::vmx_last; msr = msr + 1) {
        vcpu.trap_msr(msr, Access::read);
    }
    vcpu.trap_msr(Msr::feature_control, Access::read); // It is locked, so writes fault unaided.
    vcpu.trap_msr(Msr::apic_base, Access::write);
    vcpu.trap_msr(Msr::microcode_update, Access::write);
}

void Msrs::emulate_read() {
    Vcpu& vcpu = cpu_.vcpu();
    if (const auto value = read(static_cast<Msr>(vcpu.registers()[x86::Gpr::rcx]))) {
        vcpu.registers().set_pair(*value);
        vcpu.skip_instruction();
    } else {
        vcpu.raise(x86::Vector::general_protection);
    }
}

void Msrs::emulate_write() {
    Vcpu& vcpu = cpu_.vcpu();
    if (write(static_cast<Msr>(vcpu.registers()[x86::Gpr::rcx]), vcpu.registers().pair())) {
        vcpu.skip_instruction();
    } else {
        vcpu.raise(x86::Vector::general_protection);
    }
}

std::optional<u64> Msrs::read(Msr msr) const {
    if (GuestTime::owns(msr)) {
        return time_.read(msr);
    }
    if (const auto mtrr = mtrrs_.read(msr)) {
        return mtrr;
    }
    u64 value = 0;
    if (is_absent(msr) || !x86::try_read_msr(number(msr), &value)) {
        return std::nullopt;
    }
    if (msr == Msr::feature_control) {
        using namespace x86::feature_control;
        value &= ~(vmx | vmx_inside_smx | smx_entry);
    }
    return value;
}

bool Msrs::write(Msr msr, u64 value) {
    if (GuestTime::owns(msr)) {
        return time_.write(msr, value);
    }
    if (mtrrs_.read(msr)) {
        return write_mtrr(msr, value);
    }
    if (msr == Msr::apic_base) {
        return write_apic_base(value);
    }
    if (msr == Msr::microcode_update) {
        return cpu_.hypervisor().microcode.load(cpu_.vcpu().paging(), Virtual{value});
    }
    const bool forbidden = std::ranges::any_of(forbidden_bits, [&](ForbiddenBits each) {
        return each.msr == msr && (each.bits & value) != 0;
    });
    return !forbidden && !is_absent(msr) && x86::try_write_msr(number(msr), value);
}

// An APIC takes its page's place for the hypervisor too. Its present page may be trapped for its
// own sake, so only a new one is checked.
bool Msrs::write_apic_base(u64 value) {
    using x86::apic_base::enabled;
    Hypervisor& hypervisor = cpu_.hypervisor();
    const Physical base{value & x86::entry::frame};
    const auto refuse = [&](std::string_view detail) {
        hypervisor.reporter.alert(cpu_.id(), AlertKind::device_overlap, detail, base.value);
        return false;
    };
    const u64 changed = value ^ x86::read(Msr::apic_base);
    if ((value & enabled) != 0 && (changed & (x86::entry::frame | enabled)) != 0) {
        if (hypervisor.map.touches_ram(page_at(base))) {
            return refuse("the guest tried to move a local APIC over RAM");
        }
        if (hypervisor.mmio.has_device_at(base)) {
            return refuse(
                "the guest tried to move a local APIC over a device that the hypervisor uses");
        }
    }
    if (!x86::try_write_msr(number(Msr::apic_base), value)) {
        return false;
    }
    cpu_.apic().locate();
    return true;
}

// The manual has every CPU switch its MTRRs off, make the same change, and switch them on again.
// One set of tables serves all CPUs, and follows the set that was last written while on.
bool Msrs::write_mtrr(Msr msr, u64 value) {
    if (!mtrrs_.write(msr, value)) {
        return false;
    }
    set_mtrrs(mtrrs_);
    return true;
}

void Msrs::set_mtrrs(const Mtrrs& mtrrs) {
    mtrrs_ = mtrrs;
    if (mtrrs_.enabled()) {
        cpu_.hypervisor().watches.set_types(mtrrs_);
    }
}

} // namespace uw

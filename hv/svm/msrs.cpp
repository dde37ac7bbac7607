// The MSRs that AMD-V gives a meaning to, and those of AMD's with which a guest could undo it.
#include "hv/svm/svm_vcpu.hpp"
#include "hv/x86/apic.hpp"
#include "hv/x86/fallible.hpp"

namespace uw::svm {
namespace {

using x86::Msr;

constexpr Msr x2apic_command = Msr::x2apic_first + static_cast<u32>(apic::Register::command);

// The bitmap has two bits for each MSR of these runs. All others always exit.
constexpr u32 run_length = 0x2000;
constexpr std::array<u32, 3> runs{0, 0xc000'0000, 0xc001'0000};

struct Span {
    Msr first;
    Msr last;
};

// The guest has no AMD-V.
constexpr std::array absent{
    Span{Msr::tsc_ratio, Msr::tsc_ratio},
    Span{Msr::svm_control, Msr::svm_last},
};

// They move RAM, devices or the firmware's handler about, or read microcode at an address of the
// hypervisor's. Kernels write some of them as they start, so a write is dropped and does not fault.
constexpr std::array frozen{
    Span{Msr::system_configuration, Msr::system_configuration},
    Span{Msr::device_ranges_first, Msr::top_of_memory},
    Span{Msr::top_of_high_memory, Msr::top_of_high_memory},
    Span{Msr::amd_microcode_update, Msr::amd_microcode_update},
    Span{Msr::configuration_space_base, Msr::configuration_space_base},
    Span{Msr::smm_first, Msr::smm_last},
};

bool has(std::span<const Span> spans, Msr msr) {
    return std::ranges::any_of(spans,
                               [&](Span each) { return msr >= each.first && msr <= each.last; });
}

// The processor judges a value: one that it accepts in the real register cannot fail an entry.
bool is_accepted(Msr msr, u64 value) {
    const u64 own = x86::read(msr);
    const bool accepted = x86::try_write_msr(number(msr), value) && x86::read(msr) == value;
    x86::write(msr, own);
    return accepted;
}

bool is_valid_pat(u64 value) {
    constexpr u64 types = bit(0) | bit(1) | bit(4) | bit(5) | bit(6) | bit(7);
    for (; value != 0; value >>= 8) {
        if (const u8 type = value; type >= 8 || (types & bit(type)) == 0) {
            return false;
        }
    }
    return true;
}

} // namespace

void SvmVcpu::set_msr_trap(Msr msr, Access access, bool on) {
    const auto* run = std::ranges::find(runs, number(msr) & ~(run_length - 1));
    if (run == runs.end()) {
        return;
    }
    const u64 index = 2 * ((run - runs.begin()) * run_length + number(msr) % run_length);
    if (intersects(access, Access::read)) {
        msr_bitmap_.put(index, on);
    }
    if (intersects(access, Access::write)) {
        msr_bitmap_.put(index + 1, on);
    }
}

void SvmVcpu::trap_own_msrs() {
    const auto trap_all = [&](std::span<const Span> spans, Access access) {
        for (const Span each : spans) {
            for (Msr msr = each.first; msr <= each.last; msr = msr + 1) {
                trap_msr(msr, access);
            }
        }
    };
    trap_all(absent, Access::read | Access::write);
    trap_all(frozen, Access::write);
    trap_msr(Msr::efer, Access::read | Access::write);
    trap_msr(Msr::pat, Access::read | Access::write);
    trap_msr(x2apic_command, Access::write);
}

u64 SvmVcpu::system_call_msr(Msr msr) const {
    const Rest& rest = vmcb_.rest;
    const std::array values{rest.star,       rest.lstar,       rest.cstar,
                            rest.flags_mask, rest.sysenter_cs, rest.sysenter_eip};
    static_assert(values.size() == x86::system_call_msrs.size());
    return values[std::ranges::find(x86::system_call_msrs, msr) - x86::system_call_msrs.begin()];
}

Exit SvmVcpu::on_msr_read() {
    const auto msr = static_cast<Msr>(registers_[x86::Gpr::rcx]);
    if (msr == Msr::efer || msr == Msr::pat) {
        registers_.set_pair(msr == Msr::pat ? vmcb_.rest.pat
                                            : read_register(orders::Register::efer));
    } else if (!has(absent, msr)) {
        return exits::MsrRead{};
    }
    return finish_msr_access(!has(absent, msr));
}

Exit SvmVcpu::on_msr_write() {
    const auto msr = static_cast<Msr>(registers_[x86::Gpr::rcx]);
    const u64 value = registers_.pair();
    if (msr == x2apic_command && (x86::read(Msr::apic_base) & x86::apic_base::x2apic) != 0 &&
        shared_.ipis.emulate(id_, apic::wide_destination.get(value), value)) {
        return finish_msr_access(true);
    }
    if (guards_controls_ && std::ranges::count(x86::system_call_msrs, msr) != 0) {
        return exits::ControlWrite{exits::ControlWrite::Target::msr, system_call_msr(msr), value};
    }
    if (msr == Msr::efer) {
        return finish_msr_access(write_efer(value));
    }
    if (msr == Msr::pat) {
        vmcb_.rest.pat = is_valid_pat(value) ? value : vmcb_.rest.pat;
        flush_tlb();
        return finish_msr_access(is_valid_pat(value));
    }
    // The alarm needs the APIC on, and its page is trapped where it is.
    if (msr == Msr::apic_base &&
        ((value ^ x86::read(msr)) & (x86::entry::frame | x86::apic_base::enabled)) != 0) {
        raise(x86::Vector::general_protection);
        return exits::Unsupported{"moving a local APIC or switching it off, on AMD"};
    }
    if (has(absent, msr) || has(frozen, msr)) {
        return finish_msr_access(has(frozen, msr));
    }
    return exits::MsrWrite{};
}

Exit SvmVcpu::finish_msr_access(bool is_valid) {
    is_valid ? skip_instruction() : raise(x86::Vector::general_protection);
    return exits::Handled{};
}

// A guest must have AMD-V's own bit set, and never sees it.
bool SvmVcpu::write_efer(u64 value) {
    using namespace x86::efer;
    u64& efer = vmcb_.segments.efer;
    const bool changes_mode = ((value ^ efer) & long_mode_enabled) != 0;
    if ((value & x86::efer::svm) != 0 || (changes_mode && (cr0() & x86::cr0::paging) != 0) ||
        !is_accepted(Msr::efer, value | x86::read(Msr::efer))) {
        return false;
    }
    efer = (value & ~long_mode_active) | (efer & (long_mode_active | x86::efer::svm));
    flush_tlb();
    return true;
}

} // namespace uw::svm

#include "hv/emulate/cpuid_policy.hpp"

#include "hv/hypercall.h"

#include <cstring>

namespace uw {
namespace {

using x86::CpuidResult;
using x86::Gpr;
namespace feature = x86::feature;
namespace leaf = x86::leaf;

constexpr std::array never_offered{
    // Nested virtualization and measured launch.
    feature::vmx, feature::smx, feature::svm, feature::skinit,
    // MWAIT reaches sleep states that stop the timer which serves the link, and hides idle time.
    feature::monitor, feature::user_monitor,
    // These write to memory around the second-level tables, or while the hypervisor runs.
    feature::trace, feature::trace_state, feature::debug_store, feature::debug_store_64,
    feature::debug_store_by_privilege, feature::hardware_feedback, feature::thread_director,
    // These need support that the hypervisor lacks.
    feature::pconfig, feature::fred, feature::msr_lists};

constexpr std::array set_by_us{feature::hypervisor, feature::xsave_enabled,
                               feature::protection_keys_enabled};

// Whatever an outer hypervisor has in this range is not the guest's business.
CpuidResult hypervisor_leaf(u32 number) {
    CpuidResult result;
    if (number == UW_CPUID_LEAF) {
        result.eax = UW_CPUID_LEAF;
        std::memcpy(&result.ebx, &UW_CPUID_SIGNATURE[0], sizeof result.ebx);
        std::memcpy(&result.ecx, &UW_CPUID_SIGNATURE[4], sizeof result.ecx);
        std::memcpy(&result.edx, &UW_CPUID_SIGNATURE[8], sizeof result.edx);
    }
    return result;
}

constexpr CpuidResult everything{~0U, ~0U, ~0U, ~0U};

u32 mirror(u64 cr4, u64 control, x86::Feature shown_in) {
    return (cr4 & control) != 0 ? shown_in.mask() : 0;
}

CpuidResult operator&(const CpuidResult& result, const CpuidResult& kept) {
    return {result.eax & kept.eax, result.ebx & kept.ebx, result.ecx & kept.ecx,
            result.edx & kept.edx};
}

} // namespace

CpuidPolicy::CpuidPolicy(const Backend::Features& withheld, bool set_hypervisor_bit)
    : extended_kept_(everything),
      hypervisor_bit_(set_hypervisor_bit ? feature::hypervisor.mask() : 0) {
    for (auto& kept : basic_kept_) {
        kept.fill(everything);
        kept[leaf::monitor] = kept[leaf::trace] = {};
    }
    for (const x86::Feature& each : set_by_us) {
        hide(each);
    }
    for (const x86::Feature& each : never_offered) {
        hide(each);
    }
    for (const x86::Feature& each : withheld) {
        hide(each);
    }
}

void CpuidPolicy::hide(x86::Feature hidden) {
    if (hidden.leaf == leaf::extended_features) {
        extended_kept_.*hidden.word &= ~hidden.mask();
        return;
    }
    const bool has_subleaves =
        hidden.leaf == leaf::structured_features || hidden.leaf == leaf::xsave;
    for (u32 subleaf = 0; subleaf < subleaf_classes; ++subleaf) {
        if (subleaf == hidden.subleaf || !has_subleaves) {
            basic_kept_[subleaf][hidden.leaf].*hidden.word &= ~hidden.mask();
        }
    }
}

CpuidResult CpuidPolicy::high_leaf(CpuidResult result, u32 number) const {
    if (number >= leaf::hypervisor_first && number <= leaf::hypervisor_last) {
        return hypervisor_leaf(number);
    }
    if (number == leaf::svm || number == leaf::encrypted_memory) {
        return {};
    }
    if (number == leaf::address_sizes) {
        result.ebx &= ~feature::broadcast_invalidation.mask();
        if (x86::physical_width.get(result.eax) > PageTable::address_bits) {
            result.eax |= x86::mappable_width.place(PageTable::address_bits);
        }
    }
    return number == leaf::extended_features ? result & extended_kept_ : result;
}

void CpuidPolicy::emulate(Vcpu& vcpu) const {
    x86::Registers& registers = vcpu.registers();
    const u32 number = registers[Gpr::rax];
    const u32 subleaf = registers[Gpr::rcx];
    CpuidResult result = x86::cpuid(number, subleaf);
    if (number < basic_leaves) [[likely]] {
        result = result & basic_kept_[std::min(subleaf, subleaf_classes - 1)][number];
    } else {
        result = high_leaf(result, number);
    }
    registers[Gpr::rax] = result.eax;
    registers[Gpr::rbx] = result.ebx;
    registers[Gpr::rcx] = result.ecx;
    registers[Gpr::rdx] = result.edx;

    // The processor has just mirrored the hypervisor's CR4 in these bits, and not the guest's.
    if (number == leaf::features) {
        registers[Gpr::rcx] |=
            mirror(vcpu.cr4(), x86::cr4::xsave, feature::xsave_enabled) | hypervisor_bit_;
    } else if (number == leaf::structured_features && subleaf == 0) {
        registers[Gpr::rcx] |=
            mirror(vcpu.cr4(), x86::cr4::protection_keys, feature::protection_keys_enabled);
    }
    vcpu.skip_instruction();
}

} // namespace uw

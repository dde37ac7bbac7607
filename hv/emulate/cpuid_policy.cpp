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

} // namespace

CpuidPolicy::CpuidPolicy(const Backend::Features& withheld, bool set_hypervisor_bit)
    : extended_kept_(everything),
      hypervisor_bit_(set_hypervisor_bit ? feature::hypervisor.mask() : 0) {
    basic_kept_.fill(everything);
    for (u32 subleaf = 0; subleaf < subleaf_classes; ++subleaf) {
        basic_kept_[slot_of(leaf::monitor, subleaf)] = {};
        basic_kept_[slot_of(leaf::trace, subleaf)] = {};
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
            basic_kept_[slot_of(hidden.leaf, subleaf)].*hidden.word &= ~hidden.mask();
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
    return number == leaf::extended_features ? masked(result, extended_kept_) : result;
}

[[gnu::noinline]] void CpuidPolicy::answer_high_leaf(x86::Registers& registers) const {
    const u32 number = registers[Gpr::rax];
    put(high_leaf(x86::cpuid(number, registers[Gpr::rcx]), number), registers);
}

} // namespace uw

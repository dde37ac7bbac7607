// CPUID tells the guest what the processor would, less what the hypervisor cannot let it use.
#pragma once

#include "hv/cpu/vcpu.hpp"

namespace uw {

class CpuidPolicy {
public:
    CpuidPolicy(const Backend::Features& withheld, bool set_hypervisor_bit);

    // For a back end's own type, so that none of the calls is virtual.
    void emulate(std::derived_from<Vcpu> auto& vcpu) const {
        x86::Registers& registers = vcpu.registers();
        const u32 number = registers[x86::Gpr::rax];
        const u32 subleaf = registers[x86::Gpr::rcx];
        if (number >= basic_leaves) [[unlikely]] {
            answer_high_leaf(registers);
        } else {
            const x86::CpuidResult& kept = basic_kept_[slot_of(number, subleaf)];
            put(masked(x86::cpuid(number, subleaf), kept), registers);
        }

        // The processor has just mirrored the hypervisor's CR4 in these bits, and not the guest's.
        const auto mirror = [&](u64 control, x86::Feature shown_in) {
            return (vcpu.cr4() & control) != 0 ? shown_in.mask() : 0;
        };
        if (number == x86::leaf::features) {
            registers[x86::Gpr::rcx] |=
                mirror(x86::cr4::xsave, x86::feature::xsave_enabled) | hypervisor_bit_;
        } else if (number == x86::leaf::structured_features && subleaf == 0) {
            registers[x86::Gpr::rcx] |=
                mirror(x86::cr4::protection_keys, x86::feature::protection_keys_enabled);
        }
        vcpu.skip_instruction();
    }

private:
    // Programs run CPUID dozens of times as they start, so the bits to keep of each basic leaf
    // are worked out beforehand, for its first three subleaves and for all the rest.
    static constexpr u32 basic_leaves = 64;
    static constexpr u32 subleaf_classes = 4;

    void hide(x86::Feature hidden);
    void answer_high_leaf(x86::Registers& registers) const;
    x86::CpuidResult high_leaf(x86::CpuidResult result, u32 number) const;

    static x86::CpuidResult masked(const x86::CpuidResult& all, const x86::CpuidResult& kept) {
        return {all.eax & kept.eax, all.ebx & kept.ebx, all.ecx & kept.ecx, all.edx & kept.edx};
    }

    static void put(const x86::CpuidResult& result, x86::Registers& registers) {
        registers[x86::Gpr::rax] = result.eax;
        registers[x86::Gpr::rbx] = result.ebx;
        registers[x86::Gpr::rcx] = result.ecx;
        registers[x86::Gpr::rdx] = result.edx;
    }

    static u32 slot_of(u32 leaf, u32 subleaf) {
        return leaf * subleaf_classes + std::min(subleaf, subleaf_classes - 1);
    }

    std::array<x86::CpuidResult, size_t{basic_leaves} * subleaf_classes> basic_kept_;
    x86::CpuidResult extended_kept_;
    u32 hypervisor_bit_;
};

} // namespace uw

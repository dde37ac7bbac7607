// CPUID's leaves and feature bits (Intel SDM volume 2, CPUID).
#pragma once

#include "hv/base/types.hpp"

namespace uw::x86 {

struct CpuidResult {
    u32 eax = 0;
    u32 ebx = 0;
    u32 ecx = 0;
    u32 edx = 0;
};

inline CpuidResult cpuid(u32 leaf, u32 subleaf = 0) {
    CpuidResult result;
    asm volatile("cpuid"
                 : "=a"(result.eax), "=b"(result.ebx), "=c"(result.ecx), "=d"(result.edx)
                 : "a"(leaf), "c"(subleaf));
    return result;
}

namespace leaf {
inline constexpr u32 highest = 0;
inline constexpr u32 features = 1;
inline constexpr u32 monitor = 5;
inline constexpr u32 power = 6;
inline constexpr u32 structured_features = 7;
inline constexpr u32 xsave = 0xd;
inline constexpr u32 trace = 0x14;
inline constexpr u32 hypervisor_first = 0x4000'0000;
inline constexpr u32 hypervisor_last = 0x4fff'ffff;
inline constexpr u32 extended_features = 0x8000'0001;
inline constexpr u32 address_sizes = 0x8000'0008;
inline constexpr u32 svm = 0x8000'000a;
inline constexpr u32 encrypted_memory = 0x8000'001f;
} // namespace leaf

struct Feature {
    u32 leaf;
    u32 subleaf;
    u32 CpuidResult::*word;
    unsigned index;

    constexpr u32 mask() const { return u32{1} << index; }
};

inline bool has(Feature feature) {
    const u32 range = feature.leaf & bit(31);
    return feature.leaf <= cpuid(range).eax &&
           (cpuid(feature.leaf, feature.subleaf).*feature.word & feature.mask()) != 0;
}

namespace feature {
inline constexpr auto eax = &CpuidResult::eax;
inline constexpr auto ebx = &CpuidResult::ebx;
inline constexpr auto ecx = &CpuidResult::ecx;
inline constexpr auto edx = &CpuidResult::edx;

inline constexpr Feature debug_store_64{leaf::features, 0, ecx, 2};
inline constexpr Feature monitor{leaf::features, 0, ecx, 3};
inline constexpr Feature debug_store_by_privilege{leaf::features, 0, ecx, 4};
inline constexpr Feature vmx{leaf::features, 0, ecx, 5};
inline constexpr Feature smx{leaf::features, 0, ecx, 6};
inline constexpr Feature xsave{leaf::features, 0, ecx, 26};
inline constexpr Feature xsave_enabled{leaf::features, 0, ecx, 27};
inline constexpr Feature hypervisor{leaf::features, 0, ecx, 31};
inline constexpr Feature mtrr{leaf::features, 0, edx, 12};
inline constexpr Feature debug_store{leaf::features, 0, edx, 21};
inline constexpr Feature hardware_feedback{leaf::power, 0, eax, 19};
inline constexpr Feature thread_director{leaf::power, 0, eax, 23};
inline constexpr Feature tsc_adjust{leaf::structured_features, 0, ebx, 1};
inline constexpr Feature invpcid{leaf::structured_features, 0, ebx, 10};
inline constexpr Feature trace{leaf::structured_features, 0, ebx, 25};
inline constexpr Feature protection_keys_enabled{leaf::structured_features, 0, ecx, 4};
inline constexpr Feature user_wait{leaf::structured_features, 0, ecx, 5};
inline constexpr Feature rdpid{leaf::structured_features, 0, ecx, 22};
inline constexpr Feature pconfig{leaf::structured_features, 0, edx, 18};
inline constexpr Feature fred{leaf::structured_features, 1, eax, 17};
inline constexpr Feature address_masking{leaf::structured_features, 1, eax, 26};
inline constexpr Feature msr_lists{leaf::structured_features, 1, eax, 27};
inline constexpr Feature xsaves{leaf::xsave, 1, eax, 3};
inline constexpr Feature trace_state{leaf::xsave, 1, ecx, 8};
inline constexpr Feature svm{leaf::extended_features, 0, ecx, 2};
inline constexpr Feature skinit{leaf::extended_features, 0, ecx, 12};
inline constexpr Feature user_monitor{leaf::extended_features, 0, ecx, 29};
inline constexpr Feature no_execute{leaf::extended_features, 0, edx, 20};
inline constexpr Feature huge_pages{leaf::extended_features, 0, edx, 26};
inline constexpr Feature rdtscp{leaf::extended_features, 0, edx, 27};
inline constexpr Feature broadcast_invalidation{leaf::address_sizes, 0, ebx, 3};
} // namespace feature

inline bool is_amd() {
    constexpr u32 auth = 0x6874'7541; // The start of "AuthenticAMD".
    return cpuid(leaf::highest).ebx == auth;
}

inline u32 initial_apic_id() {
    return BitField{24, 8}.get(cpuid(leaf::features).ebx);
}

// In EAX of leaf::address_sizes.
inline constexpr BitField physical_width{0, 8};
inline constexpr BitField mappable_width{16, 8}; // Set by a hypervisor that can map less.

inline unsigned physical_address_bits() {
    return physical_width.get(cpuid(leaf::address_sizes).eax);
}

} // namespace uw::x86

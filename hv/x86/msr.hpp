// Model-specific registers (Intel SDM volume 4, table 2-2; AMD APM volume 2, appendix A).
#pragma once

#include "hv/base/types.hpp"

#include <array>

namespace uw::x86 {

enum class Msr : u32 {
    tsc = 0x10,
    apic_base = 0x1b,
    memory_control = 0x33,
    feature_control = 0x3a,
    tsc_adjust = 0x3b,
    speculation_control = 0x48,
    microcode_update = 0x79,
    counter_first = 0xc1,
    user_wait_control = 0xe1,
    mtrr_capabilities = 0xfe,
    transaction_control = 0x122,
    misc_features = 0x140,
    sysenter_cs = 0x174,
    sysenter_esp = 0x175,
    sysenter_eip = 0x176,
    event_select_first = 0x186,
    performance_control = 0x199,
    clock_modulation = 0x19a,
    thermal_interrupt = 0x19b,
    misc_enable = 0x1a0,
    energy_bias = 0x1b0,
    xstate_disable = 0x1c4,
    xstate_disable_error = 0x1c5,
    debug_control = 0x1d9,
    mtrr_variable_first = 0x200,
    mtrr_fixed_64k = 0x250,
    mtrr_fixed_16k = 0x258,
    mtrr_fixed_4k = 0x268,
    pat = 0x277,
    mtrr_default = 0x2ff,
    fixed_counter_first = 0x309,
    fixed_counter_control = 0x38d,
    all_counters_control = 0x38f,
    pebs_enable = 0x3f1,
    vmx_basic = 0x480,
    vmx_misc = 0x485,
    vmx_cr0_must_be_set = 0x486,
    vmx_cr0_may_be_set = 0x487,
    vmx_cr4_must_be_set = 0x488,
    vmx_cr4_may_be_set = 0x489,
    vmx_secondary_controls = 0x48b,
    vmx_ept_vpid = 0x48c,
    vmx_pin_controls = 0x48d,
    vmx_primary_controls = 0x48e,
    vmx_exit_controls = 0x48f,
    vmx_entry_controls = 0x490,
    vmx_last = 0x493,
    trace_control = 0x570,
    debug_store = 0x600,
    user_cet = 0x6a0,
    shadow_stack_first = 0x6a4,
    tsc_deadline = 0x6e0,
    supervisor_keys = 0x6e1,
    performance_request = 0x774,
    x2apic_first = 0x800,
    user_interrupts_first = 0x985,
    bounds_configuration = 0xd90,
    process_address_space = 0xd93,
    supervisor_xstate = 0xda0,
    feedback_table = 0x17d0,
    outer_hypervisor_first = 0x4000'0000,
    outer_hypervisor_last = 0x4fff'ffff,
    efer = 0xc000'0080,
    star = 0xc000'0081,
    lstar = 0xc000'0082,
    cstar = 0xc000'0083,
    flags_mask = 0xc000'0084,
    fs_base = 0xc000'0100,
    gs_base = 0xc000'0101,
    kernel_gs_base = 0xc000'0102,
    tsc_aux = 0xc000'0103,
    tsc_ratio = 0xc000'0104,
    system_configuration = 0xc001'0010,
    device_ranges_first = 0xc001'0016,
    top_of_memory = 0xc001'001a,
    top_of_high_memory = 0xc001'001d,
    amd_microcode_update = 0xc001'0020,
    configuration_space_base = 0xc001'0058,
    smm_first = 0xc001'0111,
    smm_last = 0xc001'0113,
    svm_control = 0xc001'0114,
    svm_save_area = 0xc001'0117,
    svm_last = 0xc001'013f,
};

// They say where a system call enters the kernel, and in what state.
inline constexpr std::array system_call_msrs{Msr::star,       Msr::lstar,       Msr::cstar,
                                             Msr::flags_mask, Msr::sysenter_cs, Msr::sysenter_eip};

constexpr u32 number(Msr msr) {
    return static_cast<u32>(msr);
}

constexpr Msr operator+(Msr first, u32 index) {
    return Msr{number(first) + index};
}

// For MSRs that are known to exist, and values known to be valid. Otherwise see fallible.hpp.
inline u64 read(Msr msr) {
    u32 low = 0;
    u32 high = 0;
    asm volatile("rdmsr" : "=a"(low), "=d"(high) : "c"(msr));
    return u64{high} << 32 | low;
}

inline void write(Msr msr, u64 value) {
    asm volatile("wrmsr" : : "c"(msr), "a"(value & low_bits(32)), "d"(value >> 32) : "memory");
}

namespace apic_base {
inline constexpr u64 x2apic = bit(10);
inline constexpr u64 enabled = bit(11);
} // namespace apic_base

namespace feature_control {
inline constexpr u64 locked = bit(0);
inline constexpr u64 vmx_inside_smx = bit(1);
inline constexpr u64 vmx = bit(2);
inline constexpr u64 smx_entry = BitField{8, 8}.mask();
} // namespace feature_control

namespace misc_enable {
inline constexpr u64 forbid_no_execute = bit(34);
} // namespace misc_enable

namespace debug_control {
inline constexpr u64 last_branch = bit(0);
inline constexpr u64 step_on_branches = bit(1);
} // namespace debug_control

namespace efer {
inline constexpr u64 long_mode_enabled = bit(8);
inline constexpr u64 long_mode_active = bit(10);
inline constexpr u64 no_execute = bit(11);
inline constexpr u64 svm = bit(12);
} // namespace efer

namespace svm_control {
inline constexpr u64 redirect_init = bit(1); // An INIT raises #SX instead.
inline constexpr u64 disabled = bit(4);
} // namespace svm_control

namespace xstate {
inline constexpr u64 trace = bit(8);
} // namespace xstate

inline constexpr u64 pat_at_reset = 0x0007'0406'0007'0406;

} // namespace uw::x86

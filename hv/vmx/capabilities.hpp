// What this CPU's VT-x can do, and the controls that follow (Intel SDM volume 3, appendix A).
#pragma once

#include "hv/cpu/vcpu.hpp"

namespace uw::vmx {

// Reads nothing that the CPU may lack. The other functions here need it to have passed.
Refusal check_capabilities();

struct Controls {
    u32 pin;
    u32 primary;
    u32 secondary;
    u32 exit;
    u32 entry;
};

// What a vCPU starts with.
Controls initial_controls();

u32 vmcs_revision();
unsigned preemption_timer_shift();
unsigned cr3_target_slots();
bool has_cet_fields();
bool has_execute_only_pages();
bool has_huge_ept_pages();
bool can_invalidate_keeping_globals();

// A control register's value with the bits that VMX operation fixes.
u64 fix_cr0(u64 value);
u64 fix_cr4(u64 value);

} // namespace uw::vmx

#include "hv/vmx/capabilities.hpp"

#include "hv/vmx/bits.hpp"
#include "hv/x86/instructions.hpp"

namespace uw::vmx {
namespace {

using x86::Msr;

namespace basic {
constexpr BitField revision{0, 31};
constexpr u64 string_port_details = bit(54);
constexpr u64 true_controls = bit(55);
} // namespace basic

namespace misc {
constexpr BitField timer_shift{0, 5};
constexpr u64 halted_state = bit(6);
constexpr u64 wait_for_sipi_state = bit(8);
constexpr BitField cr3_targets{16, 9};
} // namespace misc

namespace ept_vpid {
constexpr u64 execute_only = bit(0);
constexpr u64 four_levels = bit(6);
constexpr u64 write_back = bit(14);
constexpr u64 large_pages = bit(16);
constexpr u64 huge_pages = bit(17);
constexpr u64 invept = bit(20);
constexpr u64 invept_one_context = bit(25);
constexpr u64 invvpid = bit(32);
constexpr u64 invvpid_one_context = bit(41);
constexpr u64 invvpid_keeping_globals = bit(43);
} // namespace ept_vpid

constexpr Controls required{
    .pin = pin::nmi_exits | pin::virtual_nmis | pin::preemption_timer,
    .primary = primary::tsc_offset | primary::mwait_exits | primary::port_bitmaps |
               primary::msr_bitmap | primary::secondary,
    .secondary = secondary::ept | secondary::vpid | secondary::unrestricted_guest,
    .exit = on_exit::long_mode | on_exit::save_debug | on_exit::save_pat | on_exit::load_pat |
            on_exit::save_efer | on_exit::load_efer,
    .entry = on_entry::long_mode | on_entry::load_debug | on_entry::load_pat | on_entry::load_efer,
};

// Switched on and off while the guest runs.
constexpr u32 primary_on_demand =
    primary::hlt_exits | primary::cr3_load_exits | primary::nmi_window | primary::monitor_trap;
constexpr u32 secondary_on_demand = secondary::table_exits;

// Without its control, each of these instructions raises #UD.
constexpr u32 secondary_if_possible =
    secondary::rdtscp | secondary::invpcid | secondary::xsaves | secondary::user_wait;

bool has_all(Msr msr, u64 bits) {
    return (x86::read(msr) & bits) == bits;
}

// The upper half of a control's MSR has the bits that may be set, the lower those that must be.
bool allows(Msr msr, u32 controls) {
    return has_all(msr, u64{controls} << 32);
}

u32 settle(Msr msr, u32 wanted) {
    const u64 limits = x86::read(msr);
    return (wanted & (limits >> 32)) | static_cast<u32>(limits);
}

} // namespace

Refusal check_capabilities() {
    if (!x86::has(x86::feature::vmx)) {
        return "this CPU has no VT-x: use an Intel CPU that has it, or enable nested "
               "virtualization if this is a virtual machine";
    }
    if (const u64 control = x86::read(Msr::feature_control);
        (control & x86::feature_control::locked) != 0 &&
        (control & x86::feature_control::vmx) == 0) {
        return "VT-x is locked off: enable virtualization in the firmware's setup";
    }
    if ((x86::read_cr4() & x86::cr4::vmx) != 0) {
        return "VT-x is already in use: start no other hypervisor before Underwatch";
    }
    if (!has_all(Msr::vmx_basic, basic::true_controls) ||
        !allows(Msr::vmx_primary_controls, primary::secondary) ||
        !allows(Msr::vmx_secondary_controls, secondary::ept) ||
        !has_all(Msr::vmx_ept_vpid, ept_vpid::four_levels | ept_vpid::write_back |
                                        ept_vpid::large_pages | ept_vpid::invept |
                                        ept_vpid::invept_one_context)) {
        return "this CPU's VT-x has no EPT: use a CPU of 2013 (Haswell) or later";
    }
    if (!allows(Msr::vmx_secondary_controls, required.secondary | secondary_on_demand) ||
        !has_all(Msr::vmx_ept_vpid, ept_vpid::invvpid | ept_vpid::invvpid_one_context)) {
        return "this CPU's VT-x lacks VPID or unrestricted guests: use a CPU of 2013 (Haswell) or "
               "later";
    }
    if (!allows(Msr::vmx_pin_controls, required.pin) ||
        !allows(Msr::vmx_primary_controls, required.primary | primary_on_demand) ||
        !allows(Msr::vmx_exit_controls, required.exit) ||
        !allows(Msr::vmx_entry_controls, required.entry) ||
        !has_all(Msr::vmx_basic, basic::string_port_details) ||
        !has_all(Msr::vmx_misc, misc::halted_state | misc::wait_for_sipi_state)) {
        return "this CPU's VT-x lacks the preemption timer, the monitor trap flag or another "
               "needed control: use a CPU of 2013 (Haswell) or later";
    }
    return nullptr;
}

Controls initial_controls() {
    return {
        .pin = settle(Msr::vmx_pin_controls, required.pin),
        .primary = settle(Msr::vmx_primary_controls, required.primary),
        .secondary =
            settle(Msr::vmx_secondary_controls, required.secondary | secondary_if_possible),
        .exit = settle(Msr::vmx_exit_controls, required.exit),
        .entry = settle(Msr::vmx_entry_controls, required.entry),
    };
}

u32 vmcs_revision() {
    return basic::revision.get(x86::read(Msr::vmx_basic));
}

unsigned preemption_timer_shift() {
    return misc::timer_shift.get(x86::read(Msr::vmx_misc));
}

unsigned cr3_target_slots() {
    return misc::cr3_targets.get(x86::read(Msr::vmx_misc));
}

bool has_cet_fields() {
    return allows(Msr::vmx_entry_controls, on_entry::load_cet);
}

bool has_execute_only_pages() {
    return has_all(Msr::vmx_ept_vpid, ept_vpid::execute_only);
}

bool has_huge_ept_pages() {
    return has_all(Msr::vmx_ept_vpid, ept_vpid::huge_pages);
}

bool can_invalidate_keeping_globals() {
    return has_all(Msr::vmx_ept_vpid, ept_vpid::invvpid_keeping_globals);
}

u64 fix_cr0(u64 value) {
    return (value | x86::read(Msr::vmx_cr0_must_be_set)) & x86::read(Msr::vmx_cr0_may_be_set);
}

u64 fix_cr4(u64 value) {
    return (value | x86::read(Msr::vmx_cr4_must_be_set)) & x86::read(Msr::vmx_cr4_may_be_set);
}

} // namespace uw::vmx

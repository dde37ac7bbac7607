// The guest's state, and the controls that services change.
#include "hv/vmx/vmx_vcpu.hpp"

#include "hv/base/clock.hpp"
#include "hv/vmx/ept_format.hpp"
#include "hv/x86/descriptors.hpp"

namespace uw::vmx {

VmxVcpu::VmxVcpu(GuestMemory& memory, const CpuidPolicy& cpuid, u64 ept_root,
                 const PortBitmap& ports)
    : memory_(memory), cpuid_(cpuid), ports_(ports),
      ept_pointer_(EptFormat::pointer_to_root(ept_root)) {}

void VmxVcpu::track_breakpoints(bool on) {
    control::exception_bitmap.put_bits(bit(static_cast<u8>(x86::Vector::breakpoint)), on);
}

void VmxVcpu::track_faults(u32 vectors) {
    control::exception_bitmap.clear_bits(x86::repeatable_faults);
    control::exception_bitmap.set_bits(vectors & x86::repeatable_faults);
}

void VmxVcpu::set_quiet_roots(const QuietRoots& roots) {
    const unsigned count = std::min<size_t>(roots.size(), cr3_slots_);
    for (unsigned slot = 0; slot < count; ++slot) {
        control::cr3_target[slot].write(roots[slot]);
    }
    control::cr3_target_count.write(count);
}

// The bitmap has a quarter each for reads of low and high MSRs, then for their writes. MSRs outside
// those two runs always exit.
std::optional<u32> VmxVcpu::msr_bit(x86::Msr msr, Access access) {
    constexpr u32 run_length = 0x2000;
    constexpr u32 high_run = 0xc000'0000;
    const u32 run = number(msr) & ~(run_length - 1);
    if (run != 0 && run != high_run) {
        return std::nullopt;
    }
    return number(msr) - run + (run == high_run ? run_length : 0) +
           (access == Access::write ? 2 * run_length : 0);
}

void VmxVcpu::trap_msr(x86::Msr msr, Access access) {
    for (const Access each : {Access::read, Access::write}) {
        if (const auto index = msr_bit(msr, each); index && intersects(access, each)) {
            msr_bitmap_.set(*index);
        }
    }
}

unsigned VmxVcpu::privilege() const {
    return x86::segment::privilege.get(guest::attributes[ss].read());
}

bool VmxVcpu::in_64_bit_mode() {
    return (guest::efer.read() & x86::efer::long_mode_active) != 0 &&
           (guest::attributes[cs].read() & x86::segment::long_mode) != 0;
}

Instruction VmxVcpu::next_instruction() const {
    if (in_64_bit_mode()) {
        return {instruction_pointer(), 64};
    }
    const bool is_wide = (guest::attributes[cs].read() & x86::segment::default_32_bit) != 0;
    return {{static_cast<u32>(guest::base[cs].read() + guest::rip.read())}, is_wide ? 32U : 16U};
}

Paging VmxVcpu::paging() const {
    return (guest::efer.read() & x86::efer::long_mode_active) != 0
               ? Paging::of_long_mode(guest::cr3.read(), guest::cr4.read())
               : Paging::outside_long_mode(guest::cr0.read());
}

// Translations are tagged with the root that they came from, and this root has been used before.
void VmxVcpu::run_on(u64 view_root) {
    const u64 view = EptFormat::pointer_to_root(view_root);
    invept(view);
    control::ept_pointer.write(view);
}

void VmxVcpu::step_on(u64 view_root) {
    run_on(view_root);
    steps_on_view_ = true;
    update_stepping();
}

void VmxVcpu::leave_view() {
    control::ept_pointer.write(ept_pointer_);
    steps_on_view_ = false;
    update_stepping();
}

// The shadow of an STI holds interrupts off, unless the guest is single-stepping too.
void VmxVcpu::step_once() {
    if ((rflags() & x86::rflags::trap) == 0 && needs_shadow()) {
        guest::blocking.set_bits(blocking::by_sti);
    }
    single_step_ = true;
    update_stepping();
}

// An entry fails if a shadow is set along with an injected event (Intel SDM volume 3, 28.3.1.5).
bool VmxVcpu::needs_shadow() const {
    return (rflags() & x86::rflags::interrupts) != 0 &&
           (guest::blocking.read() & blocking::shadow) == 0 &&
           (control::entry_event.read() & event::valid) == 0 &&
           guest::activity.read() == ActivityState::active;
}

// With the guest's trap flag, a shadow must come with a pending trap, and only that of a MOV SS
// keeps the trap until the instruction is done. It would also hide an instruction breakpoint.
[[gnu::noinline]] bool VmxVcpu::shadow_traced_step() {
    const bool may_break =
        (rflags() & x86::rflags::resume) == 0 && (guest::dr7.read() & x86::dr7::all_enables) != 0;
    if ((rflags() & x86::rflags::trap) == 0 || !needs_shadow() || may_break || privilege() != 3 ||
        guest::pending_debug.read() != 0 ||
        (guest::debug_control.read() & x86::debug_control::step_on_branches) != 0) {
        return false;
    }
    guest::blocking.set_bits(blocking::by_mov_ss);
    guest::pending_debug.write(x86::dr6::single_step);
    return true;
}

// No trap is due if the instruction has not run, or if it entered the kernel and lost the flag.
[[gnu::noinline]] void VmxVcpu::unshadow_traced_step() {
    const bool has_run = static_cast<Reason>(exit_info::reason.read()) == Reason::monitor_trap;
    if (!has_run) {
        guest::blocking.clear_bits(blocking::by_mov_ss);
    }
    if (!has_run || (privilege() != 3 && (rflags() & x86::rflags::trap) == 0)) {
        guest::pending_debug.clear_bits(x86::dr6::single_step);
    }
}

void VmxVcpu::end_single_step() {
    single_step_ = false;
    update_stepping();
}

void VmxVcpu::update_stepping() {
    stepping_ = steps_on_view_ || single_step_;
    control::primary.put_bits(primary::monitor_trap, stepping_);
}

// A halted CPU that can take interrupts exits for them, unacknowledged, so that its waking is seen.
// The guest then takes the interrupt in the ordinary way.
void VmxVcpu::set_activity(Activity activity) {
    activity_ = activity;
    control::pin.put_bits(pin::interrupt_exits, activity == Activity::halted &&
                                                    (rflags() & x86::rflags::interrupts) != 0);
    if (activity == Activity::running) {
        guest::activity.write(ActivityState::active);
        busy_clock_.start(now());
    } else {
        guest::activity.write(activity == Activity::halted ? ActivityState::halted
                                                           : ActivityState::wait_for_sipi);
        busy_clock_.stop(now());
    }
}

} // namespace uw::vmx

// Turns a CPU that runs the firmware into one that runs it as a guest.
#include "hv/cpu/segments.hpp"
#include "hv/host/host_cpu.hpp"
#include "hv/host/panic.hpp"
#include "hv/vmx/capabilities.hpp"
#include "hv/vmx/vmx_vcpu.hpp"
#include "hv/x86/instructions.hpp"

namespace uw::vmx {
namespace {

using x86::Msr;

// The guest sees these clear, and may not set them.
constexpr u64 withheld_cr4 = x86::cr4::vmx | x86::cr4::smx | x86::cr4::fred;

// Firmware has no task state segment, but a guest must appear to have one.
void copy_segment(Segment segment, const SegmentState& state) {
    const u32 if_null = segment == tr ? x86::segment::busy_task : segment_unusable;
    guest::selector[segment].write(state.selector);
    guest::attributes[segment].write(state.attributes != 0 ? state.attributes : if_null);
    guest::limit[segment].write(state.limit);
    guest::base[segment].write(state.base);
}

void write_guest_state(const Caller& caller, u64 cr0, u64 cr4) {
    const LoadedSegments loaded = loaded_segments();
    guest::gdt_base.write(loaded.gdt.base);
    guest::gdt_limit.write(loaded.gdt.limit);
    guest::idt_base.write(loaded.idt.base);
    guest::idt_limit.write(loaded.idt.limit);
    for (u8 segment = 0; const SegmentState& state : loaded.segments) {
        copy_segment(static_cast<Segment>(segment++), state);
    }

    control::cr0_shadow.write(cr0);
    control::cr4_shadow.write(0);
    guest::cr0.write(fix_cr0(cr0));
    guest::cr3.write(x86::read_cr3());
    guest::cr4.write(fix_cr4(cr4 & ~withheld_cr4)); // Firmware that uses TXT may leave SMXE set.
    guest::dr7.write(x86::read_dr7());
    guest::efer.write(x86::read(Msr::efer));
    guest::pat.write(x86::read(Msr::pat));
    guest::debug_control.write(0);
    guest::sysenter_cs.write(x86::read(Msr::sysenter_cs));
    guest::sysenter_esp.write(x86::read(Msr::sysenter_esp));
    guest::sysenter_eip.write(x86::read(Msr::sysenter_eip));

    guest::rsp.write(caller.registers[x86::Gpr::rsp]);
    guest::rip.write(caller.rip);
    guest::rflags.write(caller.rflags);
    guest::activity.write(ActivityState::active);
    guest::blocking.write(0);
    guest::pending_debug.write(0);
    guest::vmcs_link.write(~u64{0});
    guest::preemption_timer.write(0); // The first exit comes before the first instruction.
}

// The hypervisor has four levels of paging, whatever the firmware and the guest have.
void write_host_state(const HostCpu& cpu) {
    const u64 xsave = x86::has(x86::feature::xsave) ? x86::cr4::xsave : 0; // For XSETBV.
    host::cr0.write(fix_cr0(x86::cr0::extension_type | x86::cr0::write_protect));
    host::cr3.write(cpu.cr3());
    host::cr4.write(fix_cr4(x86::cr4::pae | x86::cr4::machine_check | xsave));
    host::efer.write(x86::efer::long_mode_enabled | x86::efer::long_mode_active |
                     x86::efer::no_execute);
    host::pat.write(x86::pat_at_reset);
    for (const Segment segment : {es, cs, ss, ds, fs, gs}) {
        host::selector[segment].write(segment == cs ? HostCpu::code_selector : 0);
    }
    host::task_selector.write(HostCpu::task_selector);
    host::task_base.write(cpu.task_state());
    host::fs_base.write(0);
    host::gs_base.write(cpu.gs_base());
    host::gdt_base.write(cpu.gdt());
    host::idt_base.write(host_idt());
    host::sysenter_cs.write(0);
    host::sysenter_esp.write(0);
    host::sysenter_eip.write(0);

    constexpr u64 stack_alignment = 16;
    const u64 top = cpu.stack().end() - stack_alignment;
    *pointer_to<HostCpu::Main>(top) = cpu.main();
    host::rsp.write(top);
    host::rip.write(reinterpret_cast<u64>(&first_exit));
}

void unlock_vmx() {
    using namespace x86::feature_control;
    if (const u64 value = x86::read(Msr::feature_control); (value & locked) == 0) {
        x86::write(Msr::feature_control, value | x86::feature_control::vmx | locked);
    }
}

} // namespace

void VmxVcpu::write_controls() {
    const Controls controls = initial_controls();
    control::pin.write(controls.pin);
    control::primary.write(controls.primary);
    control::secondary.write(controls.secondary);
    control::exit.write(controls.exit);
    control::entry.write(controls.entry);
    if ((controls.secondary & secondary::xsaves) != 0) {
        control::xss_exiting.write(0);
    }
    control::vpid.write(vpid);
    control::ept_pointer.write(ept_pointer_);
    control::port_bitmap[0].write(address_of(&ports_));
    control::port_bitmap[1].write(address_of(&ports_) + page_size);
    control::msr_bitmap.write(address_of(&msr_bitmap_));
    control::tsc_offset.write(0);
    control::cr0_mask.write(x86::cr0::numeric_error);
    control::cr4_mask.write(withheld_cr4);

    // A guest can make the delivery of either raise itself again without end, and in such a loop
    // the processor takes no NMI and no timer (CVE-2015-5307 and CVE-2015-8104).
    control::exception_bitmap.write(bit(static_cast<u8>(x86::Vector::debug)) |
                                    bit(static_cast<u8>(x86::Vector::alignment_check)));
    for (const Field<u32> field :
         {control::page_fault_mask, control::page_fault_match, control::cr3_target_count,
          control::exit_msr_store_count, control::exit_msr_load_count,
          control::entry_msr_load_count, control::entry_event}) {
        field.write(0);
    }
}

Refusal VmxVcpu::launch(const Caller& caller, const HostCpu& host) {
    timer_shift_ = preemption_timer_shift();
    cr3_slots_ = cr3_target_slots();
    has_cet_fields_ = has_cet_fields();
    cr3_flush_ =
        can_invalidate_keeping_globals() ? Scope::one_context_but_globals : Scope::one_context;
    cr3_reserved_ = ~low_bits(x86::physical_address_bits()) &
                    ~(x86::has(x86::feature::address_masking) ? x86::cr3::address_masking : 0);
    registers_ = caller.registers;
    vmxon_region_.revision = vmcs_.revision = vmcs_revision();

    const u64 cr0 = x86::read_cr0();
    const u64 cr4 = x86::read_cr4();
    unlock_vmx();
    x86::write_cr0(fix_cr0(cr0));
    x86::write_cr4(fix_cr4(cr4));

    Refusal refusal = "the CPU refused VMXON: check the virtualization and TXT settings in the "
                      "firmware's setup";
    if (vmxon(&vmxon_region_)) {
        if (vmclear(&vmcs_) && vmptrld(&vmcs_)) {
            write_controls();
            write_host_state(host);
            write_guest_state(caller, cr0, cr4);
            invept(ept_pointer_);
            invvpid(Scope::one_context, vpid);
            launch_guest(&registers_);
            static_cast<void>(vmclear(&vmcs_));
        }
        refusal = "the CPU refused VMLAUNCH: report this fault of Underwatch, with the CPU's model";
        vmxoff();
    }
    x86::write_cr4(cr4);
    x86::write_cr0(cr0);
    return refusal;
}

extern "C" [[gnu::used]] void finish_launch(HostCpu::Main main) {
    if (const u32 reason = exit_info::reason.read(); (reason & entry_failed) != 0) {
        panic("the CPU refused the firmware's state as a guest's", reason);
    }
    host::rip.write(reinterpret_cast<u64>(&later_exit));
    main();
}

} // namespace uw::vmx

// Turns a CPU that runs the firmware into one that runs it as a guest.
#include "hv/svm/capabilities.hpp"
#include "hv/svm/instructions.hpp"
#include "hv/svm/svm_vcpu.hpp"
#include "hv/x86/instructions.hpp"

namespace uw::svm {
namespace {

using x86::Msr;

// Tags are private to a CPU, so all can use the same two. The hypervisor's own is 0.
constexpr u32 guest_asid = 1;
constexpr u32 parking_asid = 2;

constexpr u64 host_cr0 = x86::cr0::protection | x86::cr0::extension_type | x86::cr0::numeric_error |
                         x86::cr0::write_protect | x86::cr0::paging;
constexpr u64 host_efer = x86::efer::long_mode_enabled | x86::efer::long_mode_active |
                          x86::efer::no_execute | x86::efer::svm;

// An SMI exits so that the firmware's handler runs outside the guest.
constexpr std::array from_outside{Code::nmi, Code::smi, Code::init, Code::shutdown, Code::vmrun};

constexpr std::array from_inside{Code::cpuid, Code::invd,   Code::hlt,    Code::invlpga, Code::port,
                                 Code::msr,   Code::vmload, Code::vmsave, Code::vmmcall, Code::stgi,
                                 Code::clgi,  Code::skinit, Code::icebp,  Code::mwait};

Segment table_segment(const x86::TablePointer& table) {
    return {0, 0, table.limit, table.base};
}

} // namespace

void SvmVcpu::write_controls() {
    Control& control = vmcb_.control;
    for (const Code code : from_outside) {
        control.intercept(code);
        parking_.control.intercept(code);
    }
    for (const Code code : from_inside) {
        control.intercept(code);
    }
    control.port_bitmap = address_of(&shared_.ports);
    control.msr_bitmap = address_of(&msr_bitmap_);
    control.asid = guest_asid;
    control.nested_paging = 1;
    control.flush = parking_.control.flush = Flush::everything;
    parking_.control.intercept(Code::interrupt);
    parking_.control.asid = parking_asid;
    trap_own_msrs();
}

void SvmVcpu::write_guest_state(const Caller& caller) {
    const LoadedSegments loaded = loaded_segments();
    Segments& segments = vmcb_.segments;
    vmsave(vmcb_);
    for (size_t index = 0;
         Segment * each : {&segments.es, &segments.cs, &segments.ss, &segments.ds}) {
        *each = Segment::from(loaded.segments[index++]);
    }
    segments.gdt = table_segment(loaded.gdt);
    segments.idt = table_segment(loaded.idt);
    segments.efer = x86::read(Msr::efer);
    vmcb_.core = {.cr4 = x86::read_cr4(),
                  .cr3 = x86::read_cr3(),
                  .cr0 = x86::read_cr0(),
                  .dr7 = x86::read_dr7(),
                  .dr6 = x86::read_dr6(),
                  .rflags = caller.rflags,
                  .rip = caller.rip};
    vmcb_.rest.rsp = caller.registers[x86::Gpr::rsp];
    vmcb_.rest.cr2 = x86::read_cr2();
    vmcb_.rest.pat = x86::read(Msr::pat);
    registers_ = caller.registers;
}

// The parking loop runs on the hypervisor's own page tables, and takes no event itself.
void SvmVcpu::write_host_state(const HostCpu& host) {
    host_state_.segments.gs.base = host.gs_base();
    host_state_.segments.tr = Segment::from({HostCpu::task_selector, x86::segment::busy_task,
                                             sizeof(x86::TaskState) - 1, host.task_state()});
    parking_.segments = host_state_.segments;
    parking_.segments.cs =
        Segment::from({HostCpu::code_selector, x86::segment::code | x86::segment::long_mode, 0, 0});
    parking_.segments.efer = host_efer;
    parking_.core = {.cr4 = x86::cr4::pae | x86::cr4::machine_check,
                     .cr3 = host.cr3(),
                     .cr0 = host_cr0,
                     .dr7 = x86::dr7::at_reset,
                     .dr6 = x86::dr6::at_reset,
                     .rflags = x86::rflags::always_set,
                     .rip = reinterpret_cast<u64>(&parking_loop)};
}

// No exit loads the hypervisor's state the first time, as on VT-x. VMRUN saves what it finds.
Refusal SvmVcpu::launch(const Caller& caller, const HostCpu& host) {
    flush_ = x86::has(feature::flush_by_asid) ? Flush::this_guest : Flush::everything;
    has_next_rip_ = x86::has(feature::next_rip);
    cr3_reserved_ = ~low_bits(x86::physical_address_bits());
    shared_.alarm.sleeper(id_).apic_id = x86::initial_apic_id();

    x86::write(Msr::efer, x86::read(Msr::efer) | x86::efer::svm);
    hold_all_interrupts();
    write_controls();
    write_guest_state(caller);
    write_host_state(host);

    x86::write(Msr::svm_control, x86::read(Msr::svm_control) | x86::svm_control::redirect_init);
    x86::write(Msr::svm_save_area, address_of(&host_save_area_));
    x86::write(Msr::efer, host_efer);
    x86::write(Msr::pat, x86::pat_at_reset);
    x86::write_dr7(x86::dr7::at_reset);
    x86::write_cr4(parking_.core.cr4 | (x86::has(x86::feature::xsave) ? x86::cr4::xsave : 0));
    x86::write_cr0(host_cr0);
    host.load_tables();
    vmload(host_state_);
    become_host(host.cr3(), HostCpu::code_selector, host.stack().end(), host.main());
}

} // namespace uw::svm

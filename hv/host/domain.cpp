#include "hv/host/domain.hpp"

#include "hv/x86/instructions.hpp"
#include "hv/x86/msr.hpp"

namespace uw {
namespace {

constexpr u64 interrupts_off = 2;

// The handler of an NMI or a panic runs in the domain's space, and needs the hypervisor's memory
// and its windows onto devices. Those entries of the root are for ring 0 alone.
constexpr std::array shared_entries{
    x86::entry_index(0, PageTable::top_level),
    x86::entry_index(HostSpace::apic_windows.start, PageTable::top_level),
    x86::entry_index(HostSpace::disk_windows.start, PageTable::top_level),
};

// What `enter_domain` leaves on the stack, just above where a trap's frame will be.
struct Door {
    u64 gs_base;
    Domain::Trap* trap;
};

const Door& door_above(const TrapFrame& frame) {
    return *reinterpret_cast<const Door*>(&frame + 1);
}

} // namespace

// In domain.S. The frame is that of an IRET.
extern "C" void enter_domain(const u64* frame, u64 gs_base, Domain::Trap* trap, u64 stack_slot);
extern "C" const u8 leave_domain[];

Domain::Domain(PagePool& pool, x86::Table& root)
    : root_(root),
      table_(pool, root,
             {x86::entry::present | x86::entry::writable | x86::entry::user | x86::entry::accessed,
              1}) {}

bool Domain::map(Range range, Physical frame, HostSpace::Use use) {
    return table_.map(range, {frame.value, HostSpace::bits_for(use) | x86::entry::user});
}

// A VM exit sets the limits of both descriptor tables to their largest. And on VT-x, CR2 is still
// the guest's.
Domain::Trap Domain::run(HostCpu& cpu, u64 entry, u64 stack_end) {
    for (const auto index : shared_entries) {
        root_.entries[index] = pointer_to<x86::Table>(cpu.cr3())->entries[index];
    }
    cpu.load_tables();
    const u64 cr0 = x86::read_cr0();
    const u64 cr2 = x86::read_cr2();
    x86::write_cr0(cr0 | x86::cr0::task_switched);
    x86::write_cr3(address_of(&root_));

    Trap trap{};
    const std::array<u64, 5> frame{entry, HostCpu::user_code_selector, interrupts_off,
                                   stack_end - sizeof(u64), HostCpu::user_data_selector};
    enter_domain(frame.data(), cpu.gs_base(), &trap, cpu.ring_0_stack_slot());

    x86::write_cr3(cpu.cr3());
    x86::write_cr0(cr0);
    if (static_cast<x86::Vector>(trap.vector) == x86::Vector::page_fault) {
        trap.address = x86::read_cr2();
        x86::write_cr2(cr2);
    }
    return trap;
}

void Domain::regain_cpu(const TrapFrame& frame) {
    x86::write(x86::Msr::gs_base, door_above(frame).gs_base);
}

void Domain::leave(TrapFrame& frame) {
    const Door& door = door_above(frame);
    *door.trap = {frame.vector, frame.rip, 0};
    frame.rip = address_of(leave_domain);
    frame.cs = HostCpu::code_selector;
    frame.rflags = interrupts_off;
    frame.rsp = address_of(&door + 1);
    frame.ss = 0;
}

} // namespace uw

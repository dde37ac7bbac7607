#include "hv/host/host_cpu.hpp"

#include "hv/x86/registers.hpp"

namespace uw {

HostCpu::HostCpu(HostSpace& space, void* owner, Main entry)
    : space_(space), owner_(owner), main_(entry) {
    using namespace x86;
    task_state_.interrupt_stacks[emergency_stack_slot] = emergency_stack_.memory().end();
    task_state_.port_bitmap_offset = sizeof task_state_;

    gdt_[code_selector / sizeof(u64)] = descriptor::make(segment::code | segment::long_mode);
    gdt_[task_selector / sizeof(u64)] =
        descriptor::make(segment::busy_task, task_state(), sizeof task_state_ - 1);
    gdt_[task_selector / sizeof(u64) + 1] = task_state() >> 32;

    const u32 ring_3 = segment::privilege.place(user_privilege);
    gdt_[user_data_selector / sizeof(u64)] = descriptor::make(segment::data | ring_3);
    gdt_[user_code_selector / sizeof(u64)] =
        descriptor::make(segment::code | segment::long_mode | ring_3);
}

void HostCpu::load_tables() const {
    const x86::TablePointer pointer{sizeof gdt_ - 1, gdt()};
    asm volatile("lgdt %0" : : "m"(pointer) : "memory");
    load_host_idt();
}

bool HostCpu::guard_stacks() {
    return space_.unmap(stack_.guard_page()) && space_.unmap(emergency_stack_.guard_page());
}

} // namespace uw

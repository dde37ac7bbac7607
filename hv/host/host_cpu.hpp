// What one CPU needs to run the hypervisor's code: stacks and descriptor tables. The firmware's are
// freed once the operating system starts, and it has no task state segment at all.
#pragma once

#include "hv/host/host_space.hpp"
#include "hv/x86/descriptors.hpp"
#include "hv/x86/registers.hpp"

namespace uw {

class HostCpu {
public:
    static constexpr u16 code_selector = 8;
    static constexpr u16 task_selector = 16;
    static constexpr u16 user_data_selector = 32 | x86::user_privilege;
    static constexpr u16 user_code_selector = 40 | x86::user_privilege;

    // The slot of the interrupt stack table that a double fault uses, since its likely cause is an
    // overflow of the main stack.
    static constexpr u8 emergency_stack_slot = 1;

    using Main = void (*)();

    HostCpu(HostSpace& space, void* owner, Main entry);

    [[nodiscard]] bool guard_stacks();

    static void* current_owner() {
        void* owner = nullptr;
        asm("mov %%gs:0, %0" : "=r"(owner));
        return owner;
    }

    // What the processor must have loaded when `main` starts.
    u64 cr3() const { return space_.root_address(); }
    u64 gdt() const { return address_of(&gdt_); }
    u64 task_state() const { return address_of(&task_state_); }
    u64 gs_base() const { return address_of(&owner_); }
    Range stack() const { return stack_.memory(); }
    Main main() const { return main_; }

    // Where the processor finds the stack for a trap from ring 3.
    u64 ring_0_stack_slot() const {
        return task_state() + offsetof(x86::TaskState, privileged_stacks);
    }

    // Loads the GDT and the IDT, with their true limits.
    void load_tables() const;

private:
    template <size_t Pages>
    struct alignas(page_size) Stack {
        std::array<u8, page_size> guard;
        std::array<u8, Pages * page_size> bytes;

        Range guard_page() const { return {address_of(&guard), sizeof guard}; }
        Range memory() const { return {address_of(&bytes), sizeof bytes}; }
    };

    HostSpace& space_;
    void* owner_;
    Main main_;
    std::array<u64, 6> gdt_{};
    x86::TaskState task_state_{};
    Stack<8> stack_{};
    Stack<6> emergency_stack_{};
};

// One interrupt descriptor table serves all CPUs.
void install_trap_handlers();
u64 host_idt();
void load_host_idt();

// Accepts the interrupt that is pending, if any is, and so leaves it in service.
void ignore_one_interrupt();

// After an exit for an NMI the processor holds the next one back, unseen, until an IRET.
extern "C" void unblock_nmis();

} // namespace uw

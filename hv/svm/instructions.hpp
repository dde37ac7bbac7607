// AMD-V's instructions. Those that are more than a line are in transitions.S.
#pragma once

#include "hv/host/host_cpu.hpp"
#include "hv/svm/vmcb.hpp"

namespace uw::svm {

// NMIs, SMIs and INITs wait in between.
inline void hold_all_interrupts() {
    asm volatile("clgi" : : : "memory");
}

inline void allow_all_interrupts() {
    asm volatile("stgi" : : : "memory");
}

// These two move what VMRUN does not: FS, GS, TR, LDTR and the MSRs of system calls.
inline void vmsave(Vmcb& vmcb) {
    asm volatile("vmsave %%rax" : : "a"(&vmcb) : "memory");
}

inline void vmload(const Vmcb& vmcb) {
    asm volatile("vmload %%rax" : : "a"(&vmcb) : "memory");
}

extern "C" {
// With interrupts held. RAX and RSP are in `guest`, and not in `registers`.
void run_guest(x86::Registers* registers, Vmcb* guest, const Vmcb* host);

// Leaves the firmware's page tables, code segment and stack, and allows interrupts.
[[noreturn]] void become_host(u64 cr3, u64 code_selector, u64 stack_top, HostCpu::Main main);

// What a halted or unstarted CPU runs in the guest's place.
void parking_loop();
}

} // namespace uw::svm

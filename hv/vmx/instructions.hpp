// The VMX instructions (Intel SDM volume 3, chapter 32).
#pragma once

#include "hv/base/address.hpp"
#include "hv/x86/registers.hpp"

namespace uw::vmx {

#define UW_REGION_INSTRUCTION(name)                                                                \
    [[nodiscard]] inline bool name(const void* region) {                                           \
        const u64 address = address_of(region);                                                    \
        bool done = false;                                                                         \
        asm volatile(#name " %1" : "=@cca"(done) : "m"(address) : "memory");                       \
        return done;                                                                               \
    }
UW_REGION_INSTRUCTION(vmxon)
UW_REGION_INSTRUCTION(vmclear)
UW_REGION_INSTRUCTION(vmptrld)
#undef UW_REGION_INSTRUCTION

inline u64 vmread(u64 field) {
    u64 value = 0;
    asm volatile("vmread %1, %0" : "=r"(value) : "r"(field) : "cc");
    return value;
}

inline void vmwrite(u64 field, u64 value) {
    asm volatile("vmwrite %0, %1" : : "r"(value), "r"(field) : "cc");
}

inline void vmxoff() {
    asm volatile("vmxoff" : : : "cc", "memory");
}

enum class Scope : u64 { one_context = 1, one_context_but_globals = 3 };

inline void invept(u64 ept_pointer) {
    const std::array<u64, 2> operand{ept_pointer, 0};
    asm volatile("invept %0, %1" : : "m"(operand), "r"(Scope::one_context) : "cc", "memory");
}

inline void invvpid(Scope scope, u16 vpid) {
    const std::array<u64, 2> operand{vpid, 0};
    asm volatile("invvpid %0, %1" : : "m"(operand), "r"(scope) : "cc", "memory");
}

// In transitions.S.
extern "C" {

// Returns only if VMLAUNCH fails.
void launch_guest(const x86::Registers* registers);

// The host's RIP for the first exit, with the function to call on top of its stack.
void first_exit();

// The host's RIP for every other exit. It returns from `resume_guest`, unless the vCPU can answer
// at once.
void later_exit();
}

class VmxVcpu;

// Runs the guest until its next exit. The compiler is left to save what it still needs.
inline void resume_guest(x86::Registers* registers, VmxVcpu* vcpu) {
    asm volatile("call resume_clobbering_all"
                 : "+D"(registers), "+S"(vcpu)
                 :
                 : "rax", "rcx", "rdx", "rbx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
                   "cc", "memory");
}

} // namespace uw::vmx

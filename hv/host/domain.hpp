// Runs code that is not to be trusted in ring 3, in an address space of its own. It reaches only
// what has been mapped for it: no port, no MSR and no vector register. Interrupts stay off.
#pragma once

#include "hv/host/host_cpu.hpp"
#include "hv/host/panic.hpp"

namespace uw {

class Domain {
public:
    // All its memory lies here.
    static constexpr Range addresses{0x7d00'0000'0000, 0x4000'0000};

    // Its code comes back only by an exception.
    struct Trap {
        u64 vector;
        u64 rip;
        u64 address; // Of a page fault.
    };

    Domain(PagePool& pool, x86::Table& root);

    // False if the pool ran out.
    [[nodiscard]] bool map(Range range, Physical frame, HostSpace::Use use);

    // On any CPU, but on one at a time.
    Trap run(HostCpu& cpu, u64 entry, u64 stack_end);

    // For the handler of a trap from ring 3, first thing. That code may have changed GS.
    static void regain_cpu(const TrapFrame& frame);

    // Makes the handler return from `run`.
    static void leave(TrapFrame& frame);

private:
    x86::Table& root_;
    PageTable table_;
};

} // namespace uw

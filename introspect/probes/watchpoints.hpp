// Calls a listener after an instruction has touched some bytes of RAM.
//
// A fault tells where an access starts, but not its size. So a write that starts a little before
// the bytes counts if it changes them, and such a read is missed.
#pragma once

#include "introspect/probes/breakpoints.hpp"

namespace uw::probes {

class Watchpoints final : PageWatcher {
public:
    static constexpr size_t capacity = 64;
    static constexpr size_t max_size = 64;

    // Bit N of each stands for watchpoint N.
    struct CpuState {
        u64 touched = 0;
        u64 nearby = 0;
        u64 walked = 0;
    };

    Watchpoints(const GuestMemory& memory, PageWatches& watches, std::span<Cpu*> cpus,
                std::span<CpuState> states)
        : memory_(memory), watches_(watches), cpus_(cpus), states_(states) {}

    [[nodiscard]] bool start();

    // Only while no CPU runs the guest.
    [[nodiscard]] Outcome add(Listener& listener, Range bytes, Access access);
    void remove(Listener& listener);

    void stepped(Cpu& cpu);
    void forget_steps() { std::ranges::fill(states_, CpuState{}); }

private:
    using Bytes = std::array<u8, max_size>;

    struct Watchpoint {
        Listener* listener = nullptr; // Null in a free slot.
        Range range;
        Access access = Access::none;
        Bytes before{}; // As they were when the last access to their page began.
    };

    Verdict before_access(CpuId cpu, Physical address, Access access, Origin origin) override;
    bool has_changed(const Watchpoint& watchpoint, bool walked) const;
    PageWatches::Watch watch_for(Access access) const;

    Spinlock lock_; // For `before`.
    const GuestMemory& memory_;
    PageWatches& watches_;
    std::span<Cpu*> cpus_;
    std::span<CpuState> states_;
    PageWatches::Watch on_reads_{};
    PageWatches::Watch on_writes_{};
    std::array<Watchpoint, capacity> slots_{};
};

} // namespace uw::probes

// Calls a listener when a CPU reaches an instruction, and then takes the CPU past it. No other CPU
// slips through meanwhile, since the trap never leaves its place.
#pragma once

#include "introspect/probes/traps.hpp"

namespace uw {
class Cpu;
} // namespace uw

namespace uw::probes {

class Listener {
public:
    // True keeps the CPU before the instruction, and this is asked again when it comes back. A CPU
    // that is making a step is not held. One that returns true may have stopped the world.
    virtual bool holds(Cpu&) { return false; }

    // Asked in the order of adding. True if the instruction is not to run: the CPU has been sent
    // elsewhere, or is to come back.
    virtual bool diverts(Cpu&) { return false; }

    // Once for each time that the instruction runs.
    virtual void hit(Cpu&) {}

protected:
    ~Listener() = default;
};

class Breakpoints {
public:
    Breakpoints(const GuestMemory& memory, PageWatches& watches, PagePool& pool)
        : memory_(memory), traps_(memory, watches, pool) {}

    [[nodiscard]] bool start() { return traps_.start(); }

    // Only while no CPU runs the guest. So a hit needs no lock, and is never of a lifted trap.
    // A breakpoint with `paging` ends when that no longer maps it.
    [[nodiscard]] Outcome add(Listener& listener, Virtual address, Physical place,
                              Paging paging = {});
    void remove(Listener& listener);
    void remove_lost();

    bool trusts_tables() const { return traps_.trusts_tables(); }
    void trust_tables(bool are_whole) { traps_.trust_tables(are_whole); }
    bool has_lost_any() { return traps_.has_lost_any(); }
    bool has(const Listener& listener, Virtual address) const;

    // For a CPU at an INT3. False if that is the guest's own.
    bool take(Cpu& cpu);

private:
    struct Breakpoint {
        Listener* listener;
        Virtual address;
        Physical place;
        Anchor anchor;
    };

    std::span<const Breakpoint> at(Virtual address) const;
    void remove_if(auto condition);
    void renew_hints();
    bool serve(Cpu& cpu, std::span<const Breakpoint> candidates, Physical place);
    void pass(Cpu& cpu, Physical place);
    void pass_any(Cpu& cpu, Physical place);

    const GuestMemory& memory_;
    Traps traps_;
    StaticVector<Breakpoint, Traps::capacity> all_; // By address, and then by age.

    // Where in `all_` an address starts, unless another with the same hint comes before it.
    static constexpr size_t hint_count = 256;
    static size_t hint_for(Virtual address) { return (address.value >> 4) % hint_count; }
    std::array<u16, hint_count> hints_{};
};

} // namespace uw::probes

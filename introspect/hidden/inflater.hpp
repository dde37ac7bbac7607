// CPU inflation: makes processes spin in their own user code for random spans, so that one which
// hardly runs shows in the CPU times (after Lycosid).
//
// Nothing exits when a kernel returns to user code, so a CPU that has a candidate loaded is looked
// at again and again until it is caught there. The patch then belongs to that address space: a CPU
// has it, in a copy of its own, only while it runs that space.
#pragma once

#include "hv/base/clock.hpp"
#include "hv/hypercall.h"
#include "introspect/hidden/spin_site.hpp"

namespace uw::hidden {

class Inflater final : PageWatcher {
public:
    // Of a candidate's CPU time: how long a patch lasts, how long the candidate then runs freely,
    // and how much all its patches may take in a round.
    static constexpr u64 shortest_span_milliseconds = 20;
    static constexpr u64 longest_span_milliseconds = 200;
    static constexpr u64 rest_milliseconds = 2;
    static constexpr u64 budget_milliseconds = 2000;

    // By the clock, for a candidate that gets little of the CPU.
    static constexpr u64 lifetime_milliseconds = 2000;

    struct Patch {
        u64 space = 0;
        Physical root;
        SpinSite site;
        Ticks made = 0;
        Ticks span = 0;
        Ticks used = 0;
    };

    // Called under the inflater's lock.
    class Observer {
    public:
        virtual bool is_alive(const Patch& patch) = 0;
        virtual void removed(CpuId cpu, const Patch& patch, std::string_view cause) = 0;

    protected:
        ~Observer() = default;
    };

    // What a CPU is doing.
    struct Glimpse {
        u64 space; // 0 for none.
        Paging paging;
        bool in_user_mode;
        Instruction instruction;
        Ticks now;
        Ticks busy; // By the CPU's busy clock.
    };

    struct Advice {
        std::optional<Physical> spin_at;
        Ticks look_after = never;
    };

    struct CpuState {
        u64 space = 0;
        Ticks busy = 0;
        unsigned misses = 0;
    };

    Inflater(const GuestMemory& memory, PageWatches& watches, Invalidator& invalidator,
             const Clock& clock, Observer& observer, std::span<CpuState> cpus)
        : memory_(memory), watches_(watches), invalidator_(invalidator), clock_(clock),
          observer_(observer), cpus_(cpus) {}

    [[nodiscard]] bool start();

    // While it is not active. The candidates come by rising id.
    void forget_candidates();
    void add_candidate(u64 space);
    size_t candidates() const { return candidates_.size(); }

    void begin(u64 seed);
    void end(CpuId cpu, std::string_view cause); // No CPU runs a patch once this returns.
    bool is_active() const { return active_.load(std::memory_order_relaxed); }

    // For when a CPU has changed its space or woken, and for when the last advice says.
    enum class Occasion : u8 { arrival, timer };
    Advice look(CpuId cpu, const Glimpse& glimpse, Occasion occasion);

    // Removes the patches that are too old, and those of spaces that have ended.
    void sweep(CpuId cpu, Ticks now);

    // How long the space has been seen to spin since this was last asked.
    Ticks take_spin_time(u64 space);

private:
    struct Candidate {
        u64 space;
        Ticks budget;
        Ticks rest = 0;
        Ticks spin_time = 0;
    };

    Verdict before_access(CpuId cpu, Physical address, Access access, Origin origin) override;

    Candidate* candidate_for(u64 space);
    Patch* patch_for(u64 space);
    void charge(const CpuState& state, const Glimpse& glimpse);
    Patch* place_patch(const Candidate& candidate, const Glimpse& glimpse);
    std::string_view reason_to_remove(const Patch& patch, const Glimpse& glimpse);
    template <class Reason>
    void remove_each(CpuId cpu, Reason reason);
    void remove(CpuId cpu, Patch& patch, std::string_view cause);
    Ticks next_try(CpuState& state);
    Ticks random_between(Ticks least, Ticks most);

    Spinlock lock_;
    const GuestMemory& memory_;
    PageWatches& watches_;
    Invalidator& invalidator_;
    const Clock& clock_;
    Observer& observer_;
    std::span<CpuState> cpus_;
    PageWatches::Watch watch_{};
    std::atomic<bool> active_{false};
    u64 random_ = 0;
    StaticVector<Patch, 64> patches_;
    StaticVector<Candidate, UW_MAX_PROCESSES> candidates_;
};

} // namespace uw::hidden

// Holds the whole guest still. The CPUs wait in the hypervisor, where they go on serving the link,
// and the guest's clocks leave the wait out.
#pragma once

#include "eventlog/orders.hpp"
#include "hv/emulate/platform_timers.hpp"
#include "hv/report/reporter.hpp"

namespace uw {

class Pause {
public:
    struct Reason {
        orders::Cause cause = orders::Cause::order;
        CpuId cpu = boot_cpu;
        u64 probe = 0;
    };

    struct State {
        bool paused = false;
        u64 runs = 0; // How often the guest was let go, for a step or for good.
        Reason reason;
        bool is_held = false; // By the hypervisor itself.
    };

    Pause(Doorbells& doorbells, PlatformTimers& timers, Reporter& reporter, const Clock& clock)
        : doorbells_(doorbells), timers_(timers), reporter_(reporter), clock_(clock) {}

    // From the CPU that the reason names. On return no guest instruction runs. If the guest is
    // paused already, the first reason stands.
    void begin(Reason reason);

    // For a reason that will not come up again by itself. If the guest is paused already, this is
    // the reason for the next pause, which then takes the place of the end of this one.
    void begin_or_defer(Reason reason);
    void forget_deferred(u64 probe);

    // The hypervisor's own holds, which no order ends. Each lasts until `lift`, and the guest then
    // runs unless something else holds it. Only an impasse is logged as a pause.
    enum class Hold : u8 { work, impasse, question };
    void impose(Hold hold, Reason reason);
    void lift(Hold hold, std::string_view cause);

    // Lets the guest run in spite of any pause or question, until the next `impose`.
    void loosen();

    // These two are for the boot CPU.
    void end(std::string_view cause);
    void let_one_step(CpuId cpu);

    // Pauses again, if this CPU was let go for one step.
    void finish_step(CpuId cpu);

    bool holds(CpuId cpu) const {
        const CpuId free = free_;
        return free != all && free != cpu;
    }

    State state();

private:
    static constexpr CpuId all = ~CpuId{0};
    static constexpr CpuId none = all - 1;

    void start(Reason reason);
    void report(CpuId self, Reason reason);
    void stop();
    void run_if_free(std::string_view cause);
    void let_go(CpuId cpu);

    Spinlock lock_;
    Doorbells& doorbells_;
    PlatformTimers& timers_;
    Reporter& reporter_;
    const Clock& clock_;
    std::atomic<CpuId> free_{all}; // Which CPUs may run.
    u64 runs_ = 0;
    bool is_asked_ = false; // Between `begin` and `end`.
    bool is_logged_ = false;
    Reason reason_;
    u8 holds_ = 0;
    Reason hold_reason_;
    StaticVector<Reason, 16> deferred_;
    Ticks length_ = 0; // Of this pause, between its steps.
};

} // namespace uw

// The `probes` service: breakpoints, watchpoints and fetches, for the host and for other services.
#pragma once

#include "hv/service.hpp"
#include "introspect/probes/fetch_job.hpp"
#include "introspect/probes/watchpoints.hpp"

namespace uw::probes {

class ProbeService final : public Service {
public:
    const char* name() const override { return "probes"; }

    bool start(Hypervisor& hypervisor) override;
    void stop() override;
    Outcome obey(Order& order) override;
    void host_gone() override;
    void recall(size_t) override { watchpoints_->forget_steps(); }
    void join(Cpu& cpu) override;
    void leave(Cpu& cpu) override;
    bool take_breakpoint(Cpu& cpu) override { return breakpoints_->take(cpu); }
    void stepped(Cpu& cpu) override { watchpoints_->stepped(cpu); }

    Outcome carry_out(const orders::Fetch& fetch, Order& order);
    Outcome carry_out(const orders::AddBreakpoint& wanted, Order& order);
    Outcome carry_out(const orders::AddWatchpoint& wanted, Order& order);
    Outcome carry_out(const orders::RemoveProbe& wanted, Order& order);

    Breakpoints& breakpoints() { return *breakpoints_; }

private:
    // One of the host's.
    struct Probe final : Listener {
        bool holds(Cpu& cpu) override;
        void hit(Cpu& cpu) override;

        u64 id = 0; // 0 in a free slot.
        orders::Cause kind{};
        orders::Action action{};
        std::atomic<u64> hits{0};
    };

    template <class Kind, class Add>
    Outcome add(orders::Cause kind, orders::Action action, Order& order, Add add_probe);
    void remove(Probe& probe);

    Hypervisor* hypervisor_ = nullptr;
    Breakpoints* breakpoints_ = nullptr;
    Watchpoints* watchpoints_ = nullptr;
    FetchJob* fetch_ = nullptr;
    std::span<Probe> probes_;
    u64 last_id_ = 0;
};

} // namespace uw::probes

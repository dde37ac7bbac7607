// The `probes` service: breakpoints, watchpoints, fetches and hooks, for the host and for other
// services.
#pragma once

#include "hv/service.hpp"
#include "introspect/probes/fetch_job.hpp"
#include "introspect/probes/hooks.hpp"
#include "introspect/probes/watchpoints.hpp"

namespace uw::probes {

class ProbeService final : public Service {
public:
    const char* name() const override { return "probes"; }

    bool is_in_use() const override { return hooks_ != nullptr && !hooks_->is_empty(); }

    bool start(Hypervisor& hypervisor) override;
    void stop() override;
    Outcome obey(Order& order) override;
    void host_gone() override;
    void keep_house() override;
    bool remember(size_t moment) override { return hooks_ == nullptr || hooks_->remember(moment); }
    void recall(size_t moment) override;
    void forget(size_t moment) override;
    void join(Cpu& cpu) override;
    void leave(Cpu& cpu) override;
    void configure(Cpu& cpu) override;
    bool take_fault(Cpu& cpu, const exits::Fault& fault) override;
    bool take_breakpoint(Cpu& cpu) override { return breakpoints_->take(cpu); }
    void stepped(Cpu& cpu) override { watchpoints_->stepped(cpu); }

    Outcome carry_out(const orders::Fetch& fetch, Order& order);
    Outcome carry_out(const orders::AddBreakpoint& wanted, Order& order);
    Outcome carry_out(const orders::AddWatchpoint& wanted, Order& order);
    Outcome carry_out(const orders::RemoveProbe& wanted, Order& order);
    Outcome carry_out(const orders::AddHook& wanted, Order& order);
    Outcome carry_out(const orders::RaiseAlert& wanted, Order& order);

    Breakpoints& breakpoints() { return *breakpoints_; }

    Advisers advisers;

    // Runs the hooks for a change to the kernel. True if one refuses it.
    bool refuses(Cpu& cpu, orders::Change change, const Details& details) {
        return hooks_ != nullptr && hooks_->take_change(cpu, change, details);
    }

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
    bool make_hooks();

    Hypervisor* hypervisor_ = nullptr;
    Breakpoints* breakpoints_ = nullptr;
    Watchpoints* watchpoints_ = nullptr;
    FetchJob* fetch_ = nullptr;
    Hooks* hooks_ = nullptr; // Made when first wanted, since it takes 0.6 MiB.
    std::span<Probe> probes_;
    u64 last_id_ = 0;
};

} // namespace uw::probes

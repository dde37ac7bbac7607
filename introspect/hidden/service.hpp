// The `hidden` service: gathers the evidence from which the host finds hidden processes. It takes
// in the guest's reports, and raises the alarm if they stop or make no sense.
#pragma once

#include "introspect/hidden/census.hpp"
#include "introspect/hidden/cross_view.hpp"
#include "introspect/hidden/inflation.hpp"
#include "introspect/processes/service.hpp"

namespace uw::hidden {

class HiddenService final : public Service, CrossView::Listener {
public:
    constexpr HiddenService(processes::ProcessService& processes, const Service& names)
        : processes_(processes), names_(names) {}

    const char* name() const override { return "hidden"; }
    bool needs(const Service& other) const override { return &other == &processes_; }

    bool start(Hypervisor& hypervisor) override;
    void stop() override;
    Outcome obey(Order& order) override;
    void host_gone() override { parts_->inflation.end("host"); }
    void keep_house() override;
    void recall(size_t moment) override;
    std::optional<u32> take_hypercall(Cpu& cpu, u64 call) override;

    void root_loaded(Cpu& cpu, u64) override { look(cpu, Inflater::Occasion::arrival); }
    void woke(Cpu& cpu) override { look(cpu, Inflater::Occasion::arrival); }
    void join(Cpu& cpu) override { look(cpu); }
    void look(Cpu& cpu) override;

    Outcome carry_out(const orders::SendReport& wanted, Order& order);
    Outcome carry_out(const orders::Inflate& wanted, Order& order);
    Outcome carry_out(const orders::ArmViews& wanted, Order& order);

private:
    struct Parts {
        Parts(Hypervisor& hypervisor, processes::Tracker& tracker, Listener& listener,
              std::span<Inflater::CpuState> cpus);

        RateLimit report_limit;
        Roster roster;
        Report report;
        Inflation inflation;
        Census census;
        CrossView cross_view;
    };

    // What is known of the reporter since the service was turned on.
    struct Hearing {
        u64 sender = 0;
        std::array<Ticks, 2> heard_at{}; // The latest first.
        u64 silent_ticks = 0;
    };

    void look(Cpu& cpu, Inflater::Occasion occasion) { parts_->inflation.look(cpu, occasion); }
    u32 take_report(Cpu& cpu);
    u32 refuse(CpuId cpu, u32 status, std::string_view why);
    void mind_silence();
    bool compares_views();

    void mismatch(CpuId cpu, const eventlog::CensusMismatch& event) override;
    void broken_list(CpuId cpu) override;

    processes::ProcessService& processes_;
    const Service& names_;
    Hypervisor* hypervisor_ = nullptr;
    Parts* parts_ = nullptr;
    std::span<Ticks> samples_due_; // For each CPU.
    Spinlock lock_;                // For all but the inflation.
    Hearing hearing_;
};

} // namespace uw::hidden

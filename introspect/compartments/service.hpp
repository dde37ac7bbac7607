// The `compartments` service: keeps the roster, where no root can change it. The host, which knows
// the guest's kernel, gives the hooks that keep it up to date and refuse by it.
#pragma once

#include "introspect/compartments/roster.hpp"
#include "introspect/probes/service.hpp"
#include "introspect/processes/service.hpp"

namespace uw::compartments {

class CompartmentService final : public Service, probes::Adviser {
public:
    constexpr CompartmentService(processes::ProcessService& processes, probes::ProbeService& probes)
        : processes_(processes), probes_(probes) {}

    const char* name() const override { return "compartments"; }
    bool needs(const Service& other) const override {
        return &other == &processes_ || &other == &probes_;
    }

    bool start(Hypervisor& hypervisor) override;
    void begin() override;
    void stop() override;
    Outcome obey(Order& order) override {
        return order.offer<orders::ArmCompartments, orders::CompartmentOf>(*this);
    }
    bool remember(size_t moment) override;
    void recall(size_t moment) override { roster_->recall(moments_[moment]); }
    void forget(size_t moment) override;

    Outcome carry_out(const orders::ArmCompartments& wanted, Order& order);
    Outcome carry_out(const orders::CompartmentOf& wanted, Order& order);

    bool is_on() const { return is_on_; }

    // It is empty for a thing outside.
    Name compartment_of(u64 thing) { return roster_->name_of(roster_->owner_of(thing)); }

private:
    std::optional<u64> advise(Cpu& cpu, orders::Query query, u64 a, u64 b,
                              probes::Values& values) override;
    u32 enter(Cpu& cpu, u64 task, Virtual address);
    void announce(Cpu& cpu, u64 task, u64 pid);
    bool put_launcher(Cpu& cpu, Virtual address);

    processes::ProcessService& processes_;
    probes::ProbeService& probes_;
    Hypervisor* hypervisor_ = nullptr;
    Roster* roster_ = nullptr;
    std::array<Roster::Moment, most_moments> moments_{};
    StaticVector<u8, orders::ArmCompartments::max_launcher> launcher_;
    bool is_on_ = false;
};

} // namespace uw::compartments

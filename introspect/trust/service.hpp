// The `trust` service: gives the network to the programs of a manifest, and to nothing else in the
// guest. The host, which knows the guest's kernel, arms it. From then on it needs no host.
#pragma once

#include "introspect/probes/service.hpp"
#include "introspect/trust/members.hpp"
#include "introspect/trust/socket_calls.hpp"

namespace uw::trust {

class TrustService final : public Service, probes::Adviser, probes::Listener {
public:
    constexpr TrustService(processes::ProcessService& processes, probes::ProbeService& probes)
        : processes_(processes), probes_(probes) {}

    const char* name() const override { return "trust"; }
    bool needs(const Service& other) const override {
        return &other == &processes_ || &other == &probes_;
    }
    u64 pages_needed(u64) const override;

    // A task may be asleep in a helper, and must find the trap there when it returns.
    bool is_in_use() const override { return is_armed_; }

    bool start(Hypervisor& hypervisor) override;
    Outcome obey(Order& order) override {
        return order.offer<orders::TrustManifest, orders::TrustProgram, orders::TrustPages,
                           orders::ArmTrust>(*this);
    }
    void keep_house() override;
    bool remember(size_t moment) override;
    void recall(size_t moment) override;
    void forget(size_t moment) override;
    void root_loaded(Cpu& cpu, u64) override { members_->follow(cpu); }
    Range admit(Cpu& cpu, Physical address) override { return members_->admit(cpu, address); }
    void look(Cpu& cpu) override;

    Outcome carry_out(const orders::TrustManifest& wanted, Order& order);
    Outcome carry_out(const orders::TrustProgram& given, Order& order) { return add(given, order); }
    Outcome carry_out(const orders::TrustPages& given, Order& order) { return add(given, order); }
    Outcome carry_out(const orders::ArmTrust& wanted, Order& order);

private:
    std::optional<u64> advise(Cpu& cpu, orders::Query query, u64 a, u64 b,
                              probes::Values& values) override;
    bool diverts(Cpu& cpu) override;

    // No process is trusted while a manifest comes in, so nobody else reads it.
    Outcome add(const auto& given, Order&) {
        return !is_whole_ && manifest_->add(given) ? Outcome::done : Outcome::bad_value;
    }
    Outcome plant(const orders::ArmTrust& wanted);

    processes::ProcessService& processes_;
    probes::ProbeService& probes_;
    Hypervisor* hypervisor_ = nullptr;
    Manifest* manifest_ = nullptr;
    Members* members_ = nullptr;
    SocketCalls* calls_ = nullptr;
    Kernel kernel_;
    u64 identity_ = 0;
    bool is_whole_ = false;
    bool is_armed_ = false;
};

} // namespace uw::trust

// The `integrity` service: notices changes to the kernel's code, constants and protections. The
// host says where those are, and its hooks decide whether a change is reported or refused.
#pragma once

#include "introspect/probes/service.hpp"

namespace uw::integrity {

class IntegrityService final : public Service, PageWatcher {
public:
    constexpr explicit IntegrityService(probes::ProbeService& probes) : probes_(probes) {}

    const char* name() const override { return "integrity"; }
    bool needs(const Service& other) const override { return &other == &probes_; }

    bool start(Hypervisor& hypervisor) override;
    void stop() override;
    Outcome obey(Order& order) override { return order.offer<orders::ArmIntegrity>(*this); }
    void recall(size_t) override { std::ranges::fill(cpus_, CpuState{}); }
    void leave(Cpu& cpu) override;
    void configure(Cpu& cpu) override;
    void take_control_write(Cpu& cpu, const exits::ControlWrite& write) override;
    void stepped(Cpu& cpu) override;

    Outcome carry_out(const orders::ArmIntegrity& wanted, Order& order);

private:
    // Around a write of the kernel's patcher.
    static constexpr size_t bytes_before = 8;
    using Window = std::array<u8, 32>;

    struct CpuState {
        bool has_guard_down = false;
        std::optional<x86::TablePointer> idt; // As it was before the step.
        std::optional<Physical> window_start;
        Window window{};
        u64 rip = 0; // Of the instruction that either waits for.
    };

    std::array<Range, 3> ranges() const; // In the order of orders::Change.
    bool weakens(const exits::ControlWrite& write, x86::Msr msr) const;
    Verdict before_access(CpuId id, Physical address, Access access, Origin origin) override;
    void after_write(CpuId id, Physical page) override;

    probes::ProbeService& probes_;
    Hypervisor* hypervisor_ = nullptr;
    PageWatches::Watch watch_{};
    std::span<CpuState> cpus_;
    orders::ArmIntegrity kernel_;
    std::array<u64, x86::system_call_msrs.size()> msrs_{}; // The boot CPU's, when armed.
    bool is_armed_ = false;
};

} // namespace uw::integrity

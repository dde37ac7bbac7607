// The `names` service: reports each exec as it happens, so that no process is too short to be seen.
// The host, which knows the guest's kernel, says where to break and how to find the values.
#pragma once

#include "introspect/compartments/service.hpp"
#include "introspect/probes/service.hpp"
#include "introspect/processes/service.hpp"

namespace uw::names {

class NameService final : public Service, probes::Listener {
public:
    constexpr NameService(processes::ProcessService& processes, probes::ProbeService& probes,
                          compartments::CompartmentService& compartments)
        : processes_(processes), probes_(probes), compartments_(compartments) {}

    const char* name() const override { return "names"; }
    bool needs(const Service& other) const override {
        return &other == &processes_ || &other == &probes_;
    }

    bool start(Hypervisor& hypervisor) override;
    void stop() override { probes_.breakpoints().remove(*this); }
    Outcome obey(Order& order) override { return order.offer<orders::ArmNames>(*this); }

    Outcome carry_out(const orders::ArmNames& arm, Order& order);

private:
    void hit(Cpu& cpu) override;

    processes::ProcessService& processes_;
    probes::ProbeService& probes_;
    compartments::CompartmentService& compartments_;
    Hypervisor* hypervisor_ = nullptr;
    probes::Program* program_ = nullptr;
    u64 linear_ = 0; // Where the kernel maps all RAM, or 0.
};

} // namespace uw::names

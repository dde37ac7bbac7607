// The `checkpoints` service: connects the timeline to the orders, the disks and the CPUs.
#pragma once

#include "hv/base/spinlock.hpp"
#include "hv/service.hpp"

namespace uw::cow {

class Inquiries;
class Timeline;

class CheckpointService final : public Service, Job {
public:
    const char* name() const override { return "checkpoints"; }
    u64 pages_needed(u64 ram_size) const override;

    // It keeps the guest out of the scratch partition at all times.
    bool is_required_by(const UwBootInfo& boot) const override { return boot.scratch.sectors != 0; }
    bool is_in_use() const override;

    bool start(Hypervisor& hypervisor) override;
    void begin() override;
    void stop() override;
    Outcome obey(Order& order) override;
    void host_gone() override;
    void keep_house() override;
    bool withholds_reset(CpuId cpu, std::string_view cause) override;
    void look(Cpu& cpu) override;

    template <class Operation>
    Outcome carry_out(const Operation& wanted, Order& order);

private:
    bool can_advance() override;
    Outcome advance(Order& order) override;

    Hypervisor* hypervisor_ = nullptr;
    Timeline* timeline_ = nullptr;
    Inquiries* inquiries_ = nullptr;
    Spinlock lock_;
    std::string_view reset_cause_ = "reset";
    unsigned ticks_since_commit_ = 0;
};

} // namespace uw::cow

// The `scheduler` service: puts an anticipator in front of each disk.
#pragma once

#include "hv/disk/disks.hpp"
#include "introspect/processes/service.hpp"
#include "introspect/scheduler/anticipator.hpp"

namespace uw::scheduler {

class SchedulerService final : public Service, disk::Client {
public:
    constexpr explicit SchedulerService(processes::ProcessService& processes)
        : processes_(processes) {}

    const char* name() const override { return "scheduler"; }
    bool needs(const Service& other) const override { return &other == &processes_; }

    bool start(Hypervisor& hypervisor) override;
    void begin() override;
    void stop() override;

private:
    disk::Verdict submitted(disk::Request& request) override;
    void ended(CpuId cpu, const disk::Request& request, bool succeeded) override;
    void poll() override;
    void release(const Anticipator::Job& job);

    processes::ProcessService& processes_;
    Hypervisor* hypervisor_ = nullptr;
    std::array<Anticipator*, disk::Disks::max_devices> anticipators_{};
    std::array<disk::Request*, disk::Disks::max_requests> requests_{};
};

} // namespace uw::scheduler

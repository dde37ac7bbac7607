// The `disk` service: logs each request with the process that caused it (after Antfarm).
//
// A kernel issues a queued request from whatever context it is in. So a read is kept back until
// someone touches what it brought, which is most often the process that asked for it.
#pragma once

#include "eventlog/events.hpp"
#include "hv/disk/disks.hpp"
#include "introspect/disk/buffer_owners.hpp"
#include "introspect/processes/service.hpp"

namespace uw::disk {

class DiskService final : public Service, Client, PageWatcher {
public:
    constexpr explicit DiskService(processes::ProcessService& processes) : processes_(processes) {}

    const char* name() const override { return "disk"; }
    bool needs(const Service& other) const override { return &other == &processes_; }

    bool start(Hypervisor& hypervisor) override;
    void begin() override;
    void stop() override;
    void keep_house() override;
    void flush(CpuId cpu) override { give_up_before(cpu, never); }

private:
    struct Read {
        Physical page; // The first that it filled.
        Ticks issued;
        eventlog::DiskIo event;
    };

    struct State {
        State(const GuestMemory& memory, processes::Tracker& tracker, const Clock& clock)
            : owners(memory, tracker, clock) {}

        std::array<u64, Disks::max_requests> contexts{};
        StaticVector<Read, 256> untouched;
        BufferOwners owners;
    };

    Verdict submitted(Request& request) override;
    void ended(CpuId cpu, const Request& request, bool succeeded) override;
    uw::Verdict before_access(CpuId cpu, Physical address, Access access, Origin origin) override;

    void follow(CpuId cpu, Read read);
    void give_up_before(CpuId cpu, Ticks time);
    void settle(CpuId cpu, Read& read, u64 space, eventlog::DiskIo::By by);
    void log(CpuId cpu, Read read, u64 space, eventlog::DiskIo::By by);

    processes::ProcessService& processes_;
    Hypervisor* hypervisor_ = nullptr;
    State* state_ = nullptr;
    PageWatches::Watch watch_{};
    Spinlock lock_; // Taken after that of Disks.
};

} // namespace uw::disk

// The `cache` service: connects the inference to the disks, the page watches and the log.
#pragma once

#include "hv/disk/disks.hpp"
#include "introspect/cache/inference.hpp"
#include "introspect/cache/survey.hpp"
#include "introspect/processes/service.hpp"

namespace uw::cache {

class CacheService final : public Service,
                           disk::Client,
                           disk::OwnRequest::Owner,
                           PageWatcher,
                           Runs::Sink,
                           Survey::Listener,
                           SwapOwners::Lives {
public:
    constexpr explicit CacheService(processes::ProcessService& processes) : processes_(processes) {}

    const char* name() const override { return "cache"; }

    u64 pages_needed(u64 ram_size) const override;
    bool start(Hypervisor& hypervisor) override;
    void begin() override;
    void stop() override;
    void keep_house() override;
    bool remember(size_t moment) override;
    void recall(size_t moment) override;
    void forget(size_t moment) override;
    void flush(CpuId cpu) override;

private:
    struct Parts {
        Parts(Hypervisor& hypervisor, Sink& sink, Listener& listener, Lives& lives);

        Frames frames;
        Volumes volumes;
        Runs runs;
        Survey survey;
        SwapOwners swap;
        Inference inference;
        History history;

        // Until their disks have been surveyed. The first is the one whose turn it is.
        StaticVector<disk::Request*, disk::Disks::max_requests> held;

        // A survey that is abandoned may have left its read at the disk, and the next waits for
        // that.
        disk::OwnRequest read;
        bool is_reading = false;
        bool is_read_wanted = false;
        std::array<u8, page_size> buffer{};
    };

    disk::Verdict submitted(disk::Request& request) override;
    void ended(CpuId cpu, const disk::Request& request, bool succeeded) override;
    void own_request_ended(bool succeeded) override;
    Verdict before_access(CpuId cpu, Physical address, Access access, Origin origin) override;
    void after_write(CpuId cpu, Physical page) override;
    void take(CpuId cpu, const Runs::Run& run) override;
    void found(const Volume& volume) override;
    SwapOwners::Process running_on(CpuId cpu) override;
    bool has_exited(SwapOwners::Process process) override;

    bool is_surveyed(u32 device) const { return (surveyed_ & bit(device)) != 0; }
    void forget_all();
    void abandon_survey();
    void begin_survey();
    void continue_survey();

    processes::ProcessService& processes_; // It may be off.
    Hypervisor* hypervisor_ = nullptr;
    Parts* parts_ = nullptr;
    PageWatches::Watch watch_{};
    Spinlock lock_; // Taken after that of Disks.
    u32 surveyed_ = 0;
    bool was_short_of_memory_ = false;
};

} // namespace uw::cache

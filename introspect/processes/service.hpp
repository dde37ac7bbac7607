// The `processes` service: connects the tracker to the CPUs and to the log.
#pragma once

#include "hv/emulate/word_store.hpp"
#include "hv/service.hpp"
#include "introspect/processes/tracker.hpp"

namespace uw::processes {

class ProcessService final : public Service, Observer {
public:
    const char* name() const override { return "processes"; }

    bool start(Hypervisor& hypervisor) override;
    void begin() override { is_on_ = true; }
    void stop() override;
    Outcome obey(Order& order) override { return order.offer<orders::Spaces>(*this); }
    bool remember(size_t moment) override { return tracker_->remember(moment); }
    void recall(size_t moment) override { tracker_->recall(moment); }
    void forget(size_t moment) override { tracker_->forget(moment); }
    void join(Cpu& cpu) override;
    void leave(Cpu& cpu) override;
    void root_loaded(Cpu& cpu, u64 operand) override;
    void halted(Cpu& cpu) override;
    void sample(Cpu& cpu) override;

    Outcome carry_out(const orders::Spaces& wanted, Order& order);

    bool is_on() const { return is_on_; }
    Space space_on(CpuId cpu) { return tracker_->space_on(cpu); }
    Tracker& tracker() { return *tracker_; }

private:
    void started(CpuId cpu, const Space& space) override { report_start(cpu, space, false); }
    void ended(CpuId cpu, const Space& space) override { report_exit(cpu, space, false); }
    void undone(const Space& space) override { report_exit(boot_cpu, space, true); }
    void revived(const Space& space) override { report_start(boot_cpu, space, true); }
    void report_start(CpuId cpu, const Space& space, bool by_rollback);
    void report_exit(CpuId cpu, const Space& space, bool by_rollback);
    void lost_track(CpuId cpu, Physical root) override;
    Ticks busy_time(CpuId cpu) const override;
    bool emulate_write(CpuId cpu, Physical address, PageWatches::Watch own) override;

    Hypervisor* hypervisor_ = nullptr;
    Tracker* tracker_ = nullptr;
    WordStores* stores_ = nullptr;
    bool is_on_ = false;
};

} // namespace uw::processes

// Connects the inflater to the host's orders, the CPUs and the log.
#pragma once

#include "hv/service.hpp"
#include "introspect/hidden/inflater.hpp"
#include "introspect/processes/tracker.hpp"

namespace uw::hidden {

class Inflation final : Inflater::Observer {
public:
    Inflation(Hypervisor& hypervisor, processes::Tracker& tracker,
              std::span<Inflater::CpuState> cpus);

    Inflater& inflater() { return inflater_; }

    // These three are for the boot CPU. The reporter's space is spared, or its lists would be
    // stale.
    Outcome carry_out(const orders::Inflate& wanted, u64 reporter);
    void end(std::string_view cause);
    void keep_house();

    void look(Cpu& cpu, Inflater::Occasion occasion) {
        if (inflater_.is_active()) [[unlikely]] {
            follow_advice(cpu, occasion);
        }
    }

private:
    void choose_candidates(u64 reporter);
    void follow_advice(Cpu& cpu, Inflater::Occasion occasion);
    void tell(std::string_view cause);

    bool is_alive(const Inflater::Patch& patch) override;
    void removed(CpuId cpu, const Inflater::Patch& patch, std::string_view cause) override;

    Hypervisor& hypervisor_;
    processes::Tracker& tracker_;
    std::optional<u64> round_;
    Ticks until_ = 0;
    Inflater inflater_;
};

} // namespace uw::hidden

// The state of the CPUs and the devices at one checkpoint. All of it is for the boot CPU, while the
// guest is paused.
#pragma once

#include "hv/devices/com_ports.hpp"
#include "hv/hypervisor.hpp"

namespace uw::cow {

// Whether every CPU has come to rest in the pause, or is not started.
bool have_cpus_stopped(Hypervisor& hypervisor);

// Whether no interrupt is in service anywhere.
bool are_interrupts_quiet(Hypervisor& hypervisor);

class Snapshot {
public:
    // False if memory ran out.
    [[nodiscard]] bool prepare(Hypervisor& hypervisor, size_t moment);

    // At a quiet point.
    void save();

    const Cpu::State& cpu(CpuId id) const { return cpus_[id]; }

    // The steps back, in their order. The disks must settle between the first and the third.
    void silence_devices();
    bool start_cpus(); // Each must run to be restored. False until they all do.
    void silence_cpus();
    void restore();

private:
    template <class Work>
    void on_each_cpu(Work work);
    void await_unstarted_cpus() const;

    Hypervisor* hypervisor_ = nullptr;
    size_t moment_ = 0; // The disk controllers keep their own state, under this number.
    std::span<Cpu::State> cpus_;
    PlatformTimers::State timers_;
    InterruptControllers::State interrupts_;
    PciGuard::State pci_;
    ComPorts com_ports_;
};

} // namespace uw::cow

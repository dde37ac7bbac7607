// The ways in which the guest can end the hypervisor. Power-off and reset go ahead once the log has
// left. Sleep would end virtualization and wake the guest unwatched, so the machine "wakes" at
// once.
#pragma once

#include "hv/base/spinlock.hpp"
#include "hv/devices/ports.hpp"

namespace uw {

class Hypervisor;

class Power final : public PortDevice {
public:
    explicit Power(Hypervisor& hypervisor) : hypervisor_(hypervisor) {}

    // Returns if a service withholds it.
    void reset(CpuId cpu, std::string_view cause);

    Claims claims() const override;
    std::optional<u32> read(CpuId cpu, Port port) override;
    bool write(CpuId cpu, Port port, u32 value) override;

private:
    void write_each_byte(CpuId cpu, Port port, u32 value);
    bool resets_by_keyboard(Port port, u8 value);
    bool is_withheld(CpuId cpu, std::string_view cause);
    void write_after_goodbye(CpuId cpu, std::string_view cause, Port port, u32 value);

    Hypervisor& hypervisor_;
    std::atomic<bool> woken_{false};
    Spinlock keyboard_lock_;
    bool awaits_lines_ = false;
};

} // namespace uw

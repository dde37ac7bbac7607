// AMD has no exit for a start-up IPI, and a real INIT would take a CPU from the hypervisor. So the
// guest's writes to its local APIC are trapped, and those two are carried out in software. So are
// its NMIs, which could otherwise be taken for the alarm's.
#pragma once

#include "hv/devices/mmio.hpp"
#include "hv/svm/inbox.hpp"

namespace uw {
class Hypervisor;
}

namespace uw::svm {

class Ipis final : public MmioDevice {
public:
    Ipis(Hypervisor& hypervisor, std::span<Inbox> inboxes)
        : hypervisor_(hypervisor), inboxes_(inboxes) {}

    Inbox& inbox(CpuId cpu) { return inboxes_[cpu]; }

    // False for an IPI that the APIC itself is to send.
    bool emulate(CpuId sender, u32 destination, u32 command);

    void send_startup(CpuId target, u8 page);

    u64 read(CpuId cpu, Range access) override;
    void write(CpuId cpu, Range access, u64 value) override;

private:
    bool is_meant(CpuId target, CpuId sender, u32 destination, u32 command) const;

    Hypervisor& hypervisor_;
    std::span<Inbox> inboxes_;
};

} // namespace uw::svm

// Applies PciBarRules to the configuration ports. The address and the data are written separately,
// and checking a write moves the address, so every access to either goes through one lock.
#pragma once

#include "hv/devices/pci_bars.hpp"
#include "hv/devices/ports.hpp"
#include "hv/disk/ide.hpp"
#include "hv/report/reporter.hpp"

namespace uw {

class PciGuard final : public PortDevice {
public:
    PciGuard(Reporter& reporter, disk::Ide& ide, Range memory, Range ports)
        : reporter_(reporter), ide_(ide), rules_(memory, ports) {}

    Claims claims() const override;
    std::optional<u32> read(CpuId cpu, Port port) override;
    bool write(CpuId cpu, Port port, u32 value) override;

private:
    void write_data(CpuId cpu, Port port, u32 value);

    Spinlock lock_;
    Reporter& reporter_;
    disk::Ide& ide_;
    PciBarRules rules_;
};

} // namespace uw

// PCI Express's configuration space in memory (PCI Express 5.0, section 7.2.2), which ACPI's MCFG
// lists. Every access exits, and what the ports could have done too goes through the same guard.
#pragma once

#include "hv/devices/mmio.hpp"
#include "hv/devices/pci_guard.hpp"
#include "hv/host/host_space.hpp"

namespace uw {

class Ecam final : MmioDevice {
public:
    explicit Ecam(PciGuard& guard) : guard_(guard) {}

    static u64 pages_needed(u64 acpi_root);

    // False if the pool ran out.
    [[nodiscard]] bool prepare(u64 acpi_root, HostSpace& host_space, Mmio& mmio);

private:
    struct Window {
        Range place;
        u64 origin; // Where bus 0 is, or would be.
        u16 segment;
    };
    using Windows = StaticVector<Window, 32>;

    static Windows windows_in(u64 acpi_root);
    u32 function_at(Range access) const;

    u64 read(CpuId cpu, Range access) override;
    void write(CpuId cpu, Range access, u64 value) override;

    PciGuard& guard_;
    Windows windows_;
};

} // namespace uw

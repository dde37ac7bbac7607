// Takes the machine's IOMMUs from the guest, and has them hold every device to the guest's RAM and
// the firmware's own ranges. What they block becomes an alert.
#pragma once

#include "hv/devices/mmio.hpp"
#include "hv/devices/pci_guard.hpp"
#include "hv/host/host_space.hpp"
#include "hv/iommu/driver.hpp"

namespace uw::iommu {

class Iommu final : MmioDevice {
public:
    // Both change nothing.
    static Refusal check(const UwBootInfo& boot);
    static u64 pages_needed(const UwBootInfo& boot);

    Iommu(const UwBootInfo& boot, const MemoryMap& map, PciGuard& pci, Reporter& reporter);

    // A function that reaches this memory and no other, unless that is empty.
    struct Confined {
        u32 function;
        Range memory;
    };

    // Builds the tables, and touches no unit. The functions that `pci` has pinned may also reach
    // `dma_area`. False if the pool ran out.
    [[nodiscard]] bool prepare(PagePool& pool, HostSpace& host_space, Mmio& mmio, Range dma_area,
                               Confined card);

    // For when the hypervisor is sure to stay, since the units go on using its memory.
    void start(const Clock& clock);

    // "vt-d" or "amd-vi" if every unit is at work, and else "none".
    std::string_view protection() const;

    // For the boot CPU's tick.
    void report_faults();

private:
    struct Station {
        Unit unit;
        u64 directory = 0; // 0 for a unit that cannot be used.
        Rings* rings = nullptr;
        bool is_function = false;
    };

    bool take_from_guest(Station& station, HostSpace& host_space, Mmio& mmio);
    void report(Fault fault);

    // The guest finds nothing at a unit's registers.
    u64 read(CpuId, Range) override { return ~u64{0}; }
    void write(CpuId cpu, Range access, u64) override;

    const Description description_;
    const MemoryMap& map_;
    PciGuard& pci_;
    Reporter& reporter_;
    StaticVector<Station, Description::max_units> stations_;
    bool protects_ = false;
    bool owes_warning_ = false;
};

} // namespace uw::iommu

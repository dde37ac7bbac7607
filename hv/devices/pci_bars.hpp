// Keeps a PCI function from answering at addresses or ports that are the hypervisor's
// (PCI Local Bus 3.0, sections 6.2.2 and 6.2.5).
#pragma once

#include "hv/devices/pci.hpp"
#include "hv/memory/memory_map.hpp"

namespace uw {

class PciBarRules {
public:
    PciBarRules(const MemoryMap& memory, Range ports) : memory_(memory), ports_(ports) {}

    // Protects the registers of a device that is no PCI function's BAR.
    void keep_clear(Range registers) { registers_.push_back(registers); }

    // Carries out the guest's write, unless the function would then claim a protected range.
    [[nodiscard]] bool write(pci::Function& function, u8 offset, u32 value, unsigned size) const;

private:
    bool is_protected(Range addresses, bool decodes) const;

    MemoryMap memory_;
    Range ports_;
    StaticVector<Range, 128> registers_;
};

} // namespace uw

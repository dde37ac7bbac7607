// Keeps the guest from using a bridge to take a function away from the hypervisor, or to put
// another in its place (PCI-to-PCI Bridge Architecture 1.2, section 3.2).
#pragma once

#include "hv/devices/pci.hpp"

namespace uw::pci {

// Whether the write would change which bridges lead to the function at `address`.
bool reroutes(Function& bridge, Change change, u32 address);

// The write without what would make that function stop answering: a closed or moved window, a
// reset, a link that is switched off, or a bridge that sleeps.
Change without_cutting_off(Function& bridge, Change change, u32 address);

} // namespace uw::pci

// What the firmware says of the machine's IOMMUs, in ACPI's DMAR (Intel VT-d 4.1, chapter 8) or
// IVRS (AMD IOMMU 3.08, section 5.2).
#pragma once

#include "hv/base/static_vector.hpp"
#include "hv/devices/acpi.hpp"

namespace uw::iommu {

enum class Vendor : u8 { none, intel, amd };

struct Unit {
    Range registers;
    u16 segment = 0;

    // Only AMD's are PCI functions, and have flags.
    u16 requester = 0; // Bus << 8 | device << 3 | function.
    u8 flags = 0;
};

struct Description {
    static constexpr size_t max_units = 64;
    static constexpr size_t max_firmware_ranges = 64;

    static Description read(u64 acpi_root);

    Vendor vendor = Vendor::none;
    acpi::Record table;
    StaticVector<Unit, max_units> units;

    // Whole pages that devices use on the firmware's behalf, such as a screen's memory.
    StaticVector<Range, max_firmware_ranges> firmware_ranges;
    bool is_whole = true; // False if these lists were too short.
};

} // namespace uw::iommu

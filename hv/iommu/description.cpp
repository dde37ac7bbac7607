#include "hv/iommu/description.hpp"

#include <algorithm>

namespace uw::iommu {
namespace {

constexpr size_t first_entry = 48; // In both tables.

namespace dmar {
constexpr u16 unit = 0;
constexpr u16 reserved_memory = 1;
constexpr size_t size_offset = 5;
constexpr BitField log_of_pages{0, 4};
constexpr size_t segment_offset = 6;
constexpr size_t base_offset = 8;
constexpr size_t limit_offset = 16;
} // namespace dmar

namespace ivrs {
constexpr auto unit_types = std::to_array<u8>({0x10, 0x11, 0x40});
constexpr Range memory_types{0x20, 3};
constexpr size_t flags_offset = 1;
constexpr size_t requester_offset = 4;
constexpr size_t base_offset = 8;
constexpr size_t segment_offset = 16;
constexpr size_t start_offset = 16;
constexpr size_t length_offset = 24;
constexpr u64 register_size = 0x4000;
} // namespace ivrs

// An IVRS lists each unit in several forms, for older and newer operating systems.
void add_unit(Description& found, const Unit& unit) {
    const auto is_same = [&](const Unit& each) { return each.registers.overlaps(unit.registers); };
    if (unit.registers.start != 0 && std::ranges::none_of(found.units, is_same)) {
        found.is_whole &= found.units.push_back(unit);
    }
}

void add_range(Description& found, u64 start, u64 end) {
    const u64 first = Physical{start}.page().value;
    const Range range{first, pages_for(end - first) * page_size};
    const auto covers = [&](Range each) { return each.contains(range); };
    if (start < end && std::ranges::none_of(found.firmware_ranges, covers)) {
        found.is_whole &= found.firmware_ranges.push_back(range);
    }
}

void add_dmar_entry(Description& found, acpi::Record entry) {
    const auto type = entry.get<u16>(0);
    const auto base = entry.get<u64>(dmar::base_offset);
    if (type == dmar::unit) {
        const u64 size = page_size << dmar::log_of_pages.get(entry.get<u8>(dmar::size_offset));
        add_unit(found, {{base, size}, entry.get<u16>(dmar::segment_offset)});
    } else if (type == dmar::reserved_memory) {
        add_range(found, base, entry.get<u64>(dmar::limit_offset) + 1);
    }
}

void add_ivrs_entry(Description& found, acpi::Record entry) {
    const auto type = entry.get<u8>(0);
    if (std::ranges::count(ivrs::unit_types, type) != 0) {
        add_unit(found, {{entry.get<u64>(ivrs::base_offset), ivrs::register_size},
                         entry.get<u16>(ivrs::segment_offset),
                         entry.get<u16>(ivrs::requester_offset),
                         entry.get<u8>(ivrs::flags_offset)});
    } else if (ivrs::memory_types.contains(type)) {
        const auto start = entry.get<u64>(ivrs::start_offset);
        add_range(found, start, start + entry.get<u64>(ivrs::length_offset));
    }
}

} // namespace

Description Description::read(u64 acpi_root) {
    Description found;
    found.table = acpi::find_table(acpi_root, "DMAR");
    const bool is_intel = found.table.exists();
    if (!is_intel) {
        found.table = acpi::find_table(acpi_root, "IVRS");
    }
    found.table.for_each_entry(first_entry, [&](acpi::Record entry) {
        is_intel ? add_dmar_entry(found, entry) : add_ivrs_entry(found, entry);
    });
    if (!found.units.empty()) {
        found.vendor = is_intel ? Vendor::intel : Vendor::amd;
    }
    return found;
}

} // namespace uw::iommu

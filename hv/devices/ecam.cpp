#include "hv/devices/ecam.hpp"

#include "hv/devices/acpi.hpp"

namespace uw {
namespace {

// PCI Firmware 3.2, section 4.1.2.
constexpr size_t first_window = 44;
struct Listed {
    u64 origin;
    u16 segment;
    u8 first_bus;
    u8 last_bus;
    u32 reserved;
};

constexpr u64 bus_size = bit(20);
constexpr u64 tables_for_window = 12; // For two sets of page tables, at both ends.
constexpr unsigned register_size = 4;
constexpr u64 common_size = 0x100; // What the ports reach too.

// AMD's processors take these accesses only by way of EAX.
u32 load(Range access) {
    u32 value = 0;
    if (access.size == 1) { // NOLINT(bugprone-branch-clone): the check does not read assembly.
        asm volatile("movb (%1), %b0" : "+a"(value) : "r"(access.start) : "memory");
    } else if (access.size == 2) {
        asm volatile("movw (%1), %w0" : "+a"(value) : "r"(access.start) : "memory");
    } else {
        asm volatile("movl (%1), %0" : "+a"(value) : "r"(access.start) : "memory");
    }
    return value;
}

void store(Range access, u32 value) {
    if (access.size == 1) { // NOLINT(bugprone-branch-clone): as above.
        asm volatile("movb %b0, (%1)" : : "a"(value), "r"(access.start) : "memory");
    } else if (access.size == 2) {
        asm volatile("movw %w0, (%1)" : : "a"(value), "r"(access.start) : "memory");
    } else {
        asm volatile("movl %0, (%1)" : : "a"(value), "r"(access.start) : "memory");
    }
}

// A chipset need not support any other, and part of one might dodge the rules.
bool is_in_one_register(Range access) {
    return access.start % register_size + access.size <= register_size;
}

class MappedFunction final : public pci::Function {
public:
    MappedFunction(u32 address, Physical page) : address_(address), page_(page) {}

    u32 address() const override { return address_; }
    u32 read(u8 offset) override {
        return load({page_.value + (offset & pci::address_register), register_size});
    }
    void write(u8 offset, u32 value, unsigned size) override {
        store({page_.value + offset, size}, value);
    }

private:
    u32 address_;
    Physical page_;
};

} // namespace

Ecam::Windows Ecam::windows_in(u64 acpi_root) {
    const acpi::Record table = acpi::find_table(acpi_root, "MCFG");
    Windows windows;
    for (size_t offset = first_window; offset < table.place().size; offset += sizeof(Listed)) {
        const auto listed = table.get<Listed>(offset);
        const Range place{listed.origin + listed.first_bus * bus_size,
                          (listed.last_bus + 1 - listed.first_bus) * bus_size};
        const auto overlaps = [&](const Window& each) { return each.place.overlaps(place); };
        if (listed.origin != 0 && listed.first_bus <= listed.last_bus &&
            std::ranges::none_of(windows, overlaps)) {
            windows.push_back({place, listed.origin, listed.segment});
        }
    }
    return windows;
}

u64 Ecam::pages_needed(u64 acpi_root) {
    return windows_in(acpi_root).size() * tables_for_window;
}

bool Ecam::prepare(u64 acpi_root, HostSpace& host_space, Mmio& mmio) {
    windows_ = windows_in(acpi_root);
    return std::ranges::all_of(windows_, [&](const Window& window) {
        guard_.keep_clear(window.place);
        guard_.hold_window_at(window.origin);
        return host_space.map(window.place, {window.place.start}, HostSpace::Use::device) &&
               mmio.trap(*this, window.place, Access::all);
    });
}

u32 Ecam::function_at(Range access) const {
    const Window& window = *std::ranges::find_if(
        windows_, [&](const Window& each) { return each.place.contains(access); });
    return pci::segment.place(std::min<u64>(window.segment, low_bits(pci::segment.width))) |
           pci::requester.place((access.start - window.origin) / page_size);
}

u64 Ecam::read(CpuId, Range access) {
    const u32 function = function_at(access);
    if (!is_in_one_register(access) || guard_.is_hidden(function)) {
        return ~u64{0};
    }
    const bool is_command = Physical{access.start}.offset() == pci::command_register;
    return load(access) | (is_command ? guard_.withheld_bits(function) : 0);
}

void Ecam::write(CpuId cpu, Range access, u64 value) {
    const Physical place{access.start};
    MappedFunction function(function_at(access), place.page());
    if (!is_in_one_register(access) || guard_.is_hidden(function.address())) {
        return;
    }
    if (place.offset() < common_size) {
        guard_.write(cpu, function,
                     {static_cast<u8>(place.offset()), static_cast<unsigned>(access.size),
                      static_cast<u32>(value)});
    } else {
        store(access, value);
    }
}

} // namespace uw

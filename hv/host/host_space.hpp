// The hypervisor's own page tables: RAM one to one, and a few windows onto other things. Nothing is
// both writable and executable.
#pragma once

#include "hv/memory/memory_map.hpp"
#include "hv/memory/page_table.hpp"

namespace uw {

class HostSpace {
public:
    // Far above any RAM.
    static constexpr Range apic_windows{0x7f00'0000'0000, 0x4000'0000}; // A page for each CPU.
    static constexpr Range microcode_window{apic_windows.end(), 0x80'0000};
    static constexpr Range hpet_window{microcode_window.end(), page_size};
    static constexpr Range io_apic_windows{hpet_window.end(), page_size* UW_MAX_IO_APICS};
    static constexpr Range disk_windows{0x7e00'0000'0000, 0x4000'0000};

    enum class Use : u8 { code, constants, variables, device };

    HostSpace(PagePool& pool, x86::Table& root);

    static x86::Level largest_page();
    static u64 bits_for(Use use);

    // These return false if the pool ran out, and invalidate nothing.
    [[nodiscard]] bool map_all(const MemoryMap& memory);
    [[nodiscard]] bool map(Range range, Physical frame, Use use);
    [[nodiscard]] bool unmap(Range range);

    static void invalidate_this_cpu();

    u64 root_address() const { return address_of(&table_.root()); }

private:
    Spinlock lock_;
    PageTable table_;
};

} // namespace uw

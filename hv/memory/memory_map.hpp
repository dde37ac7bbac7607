// Which physical addresses are RAM, and whose.
#pragma once

#include "hv/base/address.hpp"
#include "hv/base/static_vector.hpp"
#include "hv/boot.h"

#include <algorithm>
#include <span>

namespace uw {

struct MemoryMap {
    std::span<const Range> ram;       // Sorted, disjoint, and with neighbours merged.
    Range reserved;                   // The hypervisor's.
    std::span<const Range> annexes{}; // More of the hypervisor's, outside `ram`.

    bool is_ours(Range range) const {
        return reserved.overlaps(range) ||
               std::ranges::any_of(annexes, [&](Range each) { return each.overlaps(range); });
    }

    // The addresses from here on that are all guest RAM, or all not.
    struct Run {
        bool is_guest_ram;
        u64 size;
    };

    Run run_at(Physical address) const {
        if (reserved.contains(address.value)) {
            return {false, reserved.end() - address.value};
        }
        const auto bank =
            std::ranges::find_if(ram, [&](Range each) { return address.value < each.end(); });
        if (bank == ram.end()) {
            return {false, std::max(-address.value, page_size)};
        }
        if (address.value < bank->start) {
            return {false, bank->start - address.value};
        }
        return {true, std::min(bank->end() - address.value, reserved.start - address.value)};
    }

    // The hypervisor's memory may cut a bank in two.
    static constexpr size_t max_guest_banks = UW_MAX_RAM_RANGES + 1;

    StaticVector<Range, max_guest_banks> guest_banks() const {
        StaticVector<Range, max_guest_banks> banks;
        for (Physical address{}; address.value < ram.back().end();) {
            const Run run = run_at(address);
            if (run.is_guest_ram) {
                banks.push_back({address.value, run.size});
            }
            address = address + run.size;
        }
        return banks;
    }

    bool touches_ram(Range range) const {
        return is_ours(range) ||
               std::ranges::any_of(ram, [&](Range bank) { return bank.overlaps(range); });
    }
};

} // namespace uw

// What the tests and the fuzzers have a guest do with either controller.
#pragma once

#include "tests/unit/controllers/rig.hpp"

namespace uw::model {

enum class Bus : u8 { ahci, nvme };

using Regions = std::vector<Range>;

inline constexpr u64 buffers = ram.start + 16 * mib;

// Every other page.
inline Regions pages(u64 count, u64 first = 0) {
    Regions regions;
    for (u64 index = first; index < first + count; ++index) {
        regions.push_back({buffers + 2 * index * page_size, page_size});
    }
    return regions;
}

inline bool is_on_medium(const Rig& rig, u64 sector, const Regions& regions) {
    const u8* next = &rig.medium[sector * 512];
    return std::ranges::all_of(regions, [&](Range region) {
        return std::memcmp(std::exchange(next, next + region.size), pointer_to<u8>(region.start),
                           region.size) == 0;
    });
}

inline bool can_read(Rig& rig, u64 sector = 40) {
    std::ranges::fill(bytes_at(pages(1)[0]), 0xee);
    return rig.outcome_of(rig.issue(Rig::Ask::read, sector, pages(1))) == true &&
           is_on_medium(rig, sector, pages(1));
}

// One deed of a hostile guest, or one step of the device. `below(limit)` makes each choice.
void make_mischief(Rig& rig, Bus bus, auto below) {
    const auto any = [&] {
        const std::array<u64, 5> limits{bit(32), 3, 256, page_size, page_size};
        const std::array<u64, 5> starts{0, 0, 0, reserved.start, buffers};
        const u64 kind = below(limits.size());
        return starts[kind] + (kind < 3 || below(4) == 0 ? below(limits[kind]) : 0);
    };
    const bool is_ahci = bus == Bus::ahci;
    rig.verdict = static_cast<disk::Verdict>(below(8) % 5);
    if (const u64 choice = below(16); choice < 6) {
        const auto ask = static_cast<Rig::Ask>(below(5));
        const u64 sector = below(2000) * 8;
        rig.issue(ask, sector, ask == Rig::Ask::discard ? Regions{{8, 8}} : pages(1 + below(4)));
    } else if (choice < 9) { // In a queue, a list or a table, and then it rings again.
        const u64 area = std::array<u64, 3>{0, 0x1'0000, mib}[below(3)];
        *pointer_to<u32>(ram.start + area + below(64) * 4) = any();
        const u32 doorbell = is_ahci ? 0x138 : 0x1000 + below(2) * 16;
        rig.controller().write(doorbell, below(5));
    } else if (choice == 9 && below(4) == 0) {
        const u32 block = below(2) * (is_ahci ? 0x100 : 0x1000);
        const u32 offset = block + below(16) * 4;
        rig.controller().write(offset, any());
    } else if (choice == 10) {
        rig.controller().read((is_ahci ? 0x100 : 0) + below(16) * 4);
        rig.release_all(disk::Verdict::pass);
    } else {
        rig.step_device();
        rig.mediator().poll();
    }
}

} // namespace uw::model

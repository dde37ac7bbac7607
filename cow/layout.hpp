// The parts of the disks that checkpoints treat in a way of their own.
#pragma once

#include "cow/journal.h"
#include "hv/disk/disks.hpp"

namespace uw::cow {

inline constexpr u64 block_sectors = UW_BLOCK_SECTORS;
static_assert(block_sectors * disk::sector_size == page_size);

struct Place {
    u32 device;
    u64 sector;
};

class Layout {
public:
    enum class Use : u8 { covered, exempt, scratch };

    // Sectors that follow each other and have one use.
    struct Run {
        Use use;
        u64 sectors;
    };

    Layout(const UwBootInfo& boot, const disk::Disks& disks);

    Run run_at(Place place) const;
    bool touches_scratch(u32 device, Range sectors) const {
        return device == scratch_.device && scratch_.sectors.overlaps(sectors);
    }
    bool has_scratch_on(u32 device) const { return has_scratch() && device == scratch_.device; }
    bool is_transient(u32 device) const {
        return transient_.sectors.size != 0 && device == transient_.device;
    }

    // The rest is about the scratch partition.
    bool has_scratch() const { return slots_ != 0; }
    u64 slots() const { return slots_; }
    u64 first_slot() const { return 1 + (slots_ + UW_RECORDS_A_BLOCK - 1) / UW_RECORDS_A_BLOCK; }
    Place block(u64 number) const {
        return {scratch_.device, scratch_.sectors.start + number * block_sectors};
    }
    Place slot(u64 number) const { return block(first_slot() + number); }

private:
    struct Part {
        u32 device = 0;
        Range sectors;
    };

    static Part locate(const UwPartition& partition, const disk::Disks& disks);

    Part scratch_;
    Part transient_;
    std::array<Part, UW_MAX_EXEMPT> exempt_;
    u64 slots_ = 0;
};

} // namespace uw::cow

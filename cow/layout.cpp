#include "cow/layout.hpp"

namespace uw::cow {
namespace {

constexpr u64 most_slots = bit(22); // 16 GiB, for which it takes 512 KiB to know the free ones.

} // namespace

Layout::Part Layout::locate(const UwPartition& partition, const disk::Disks& disks) {
    const auto device = disks.device_at(partition.disk);
    return device ? Part{*device, {partition.start, partition.sectors}} : Part{};
}

Layout::Layout(const UwBootInfo& boot, const disk::Disks& disks)
    : scratch_(locate(boot.scratch, disks)), transient_(locate(boot.transient, disks)) {
    std::ranges::transform(boot.exempt, exempt_.begin(),
                           [&](const UwPartition& each) { return locate(each, disks); });
    if (const u64 blocks = scratch_.sectors.size / block_sectors; blocks != 0) {
        slots_ = std::min((blocks - 1) * UW_RECORDS_A_BLOCK / (UW_RECORDS_A_BLOCK + 1), most_slots);
    }
}

Layout::Run Layout::run_at(Place place) const {
    Run run{Use::covered, ~u64{0}};
    const auto consider = [&](const Part& part, Use use) {
        if (part.device != place.device || place.sector >= part.sectors.end()) {
            return;
        }
        const bool is_inside = part.sectors.contains(place.sector);
        run.use = is_inside ? use : run.use;
        run.sectors = std::min(run.sectors, (is_inside ? part.sectors.end() : part.sectors.start) -
                                                place.sector);
    };
    for (const Part& part : exempt_) {
        consider(part, Use::exempt);
    }
    consider(scratch_, Use::scratch);
    return run;
}

} // namespace uw::cow

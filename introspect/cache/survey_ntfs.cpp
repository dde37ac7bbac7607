// The steps for an NTFS volume. Its files can move while its boot sector stays, so both records are
// read before it is known whether the volume is as it was.
#include "introspect/cache/survey.hpp"

namespace uw::cache {

void Survey::want_record(ntfs::File file) {
    const Range record = ntfs_.sectors_of(file);
    step_ = file == ntfs::File::log ? Step::log_record : Step::bitmap_record;
    wanted_ = {partition().start + record.start, record.size};
}

void Survey::take_log_record(Bytes data) {
    ntfs_.log = ntfs::parse_extents(ntfs_, data);
    want_record(ntfs::File::bitmap);
}

// A guest caches its bitmap by the page, and a page is whole on the disk only within a cluster.
void Survey::take_bitmap_record(Bytes data) {
    ntfs_.bitmap = ntfs::parse_extents(ntfs_, data);
    if (!renew_volume(Volume::Content::ntfs, {}, ntfs_)) {
        next_volume();
        return;
    }
    const u32 piece = std::min<u32>(ntfs_.cluster_size, page_size);
    volume_->geometry = {.block_size = ntfs_.cluster_size,
                         .blocks = ntfs_.clusters,
                         .blocks_a_group = 8 * piece,
                         .bitmap_size = piece};
    if (!add_ntfs_groups()) {
        volume_->groups.clear(pool_);
    }
    maps_.clear();
    follow_journal(ntfs_.log[0].count != 0 &&
                   std::ranges::all_of(ntfs_.log, [&](ntfs::Extent extent) {
                       return extent.count == 0 || take_blocks({extent.first, extent.count});
                   }));
}

bool Survey::add_ntfs_groups() {
    const Geometry& geometry = volume_->geometry;
    Groups& groups = volume_->groups;
    for (const ntfs::Extent extent : ntfs_.bitmap) {
        const u64 end = volume_->sector_of(extent.first + extent.count);
        for (u64 sector = volume_->sector_of(extent.first);
             sector < end && groups.size() < geometry.groups();
             sector += geometry.bitmap_size / disk::sector_size) {
            if (geometry.groups() > Groups::capacity || !groups.add(sector, pool_)) {
                return false;
            }
        }
    }
    return groups.size() == geometry.groups();
}

} // namespace uw::cache

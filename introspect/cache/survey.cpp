#include "introspect/cache/survey.hpp"

namespace uw::cache {
namespace {

constexpr u64 swap_signature = 0x3245'4341'5053'5041; // The end of "SWAPSPACE2", and of a page.

// Enough for a journal of a gigabyte that is mapped block by block.
constexpr u64 most_map_blocks = 512;

static_assert(sizeof(ext::JournalFollower) <= page_size);

bool is_described_in(const Volume& volume, Range sectors) {
    const auto overlaps = [&](Range part) {
        return sectors.overlaps({volume.sectors.start + part.start, part.size});
    };
    return overlaps({0, sectors_a_page}) ||
           (volume.is_ntfs() && (overlaps(volume.ntfs.sectors_of(ntfs::File::log)) ||
                                 overlaps(volume.ntfs.sectors_of(ntfs::File::bitmap))));
}

} // namespace

bool Survey::depends_on(u32 device, Range sectors) const {
    return sectors.overlaps(PartitionReader::usual_sectors) ||
           std::ranges::any_of(volumes_, [&](const Volume& volume) {
               return volume.is_used() && volume.device == device &&
                      is_described_in(volume, sectors);
           });
}

void Survey::begin(u32 device) {
    device_ = device;
    step_ = Step::partitions;
    table_ = {};
    next_partition_ = 0;
    wanted_ = table_.wanted();
}

void Survey::abandon() {
    if (volume_ != nullptr) {
        std::exchange(volume_, nullptr)->forget(pool_);
    }
    wanted_ = {};
}

void Survey::take(Bytes data) {
    switch (step_) {
    case Step::partitions:
        table_.take(data);
        wanted_ = table_.wanted();
        if (wanted_.size == 0) {
            keep_only_listed_volumes();
            next_volume();
        }
        break;
    case Step::start:
        take_start(data);
        break;
    case Step::descriptors:
        take_descriptors(data);
        break;
    case Step::journal:
        follow_journal(!data.empty() && read_map_block(map_, data, *this));
        break;
    case Step::log_record:
        take_log_record(data);
        break;
    case Step::bitmap_record:
        take_bitmap_record(data);
        break;
    }
}

void Survey::keep_only_listed_volumes() {
    for (Volume& volume : volumes_) {
        const auto is_same = [&](Range listed) {
            return listed.start == volume.sectors.start && listed.size == volume.sectors.size;
        };
        if (volume.is_used() && volume.device == device_ &&
            std::ranges::none_of(table_.partitions(), is_same)) {
            volume.forget(pool_);
        }
    }
}

void Survey::next_volume() {
    const bool is_done = next_partition_ == table_.partitions().size();
    step_ = Step::start;
    wanted_ =
        is_done ? Range{} : Range{table_.partitions()[next_partition_++].start, sectors_a_page};
}

// NTFS overwrites the others' signatures, but they may leave its own.
void Survey::take_start(Bytes data) {
    using Content = Volume::Content;
    const bool is_swap = little_endian<u64>(data, page_size - sizeof(u64)) == swap_signature;
    const auto parsed =
        ext::parse_superblock(data.subspan(std::min(ext::superblock_bytes.start, data.size())));
    ext::Layout layout;
    Content content = is_swap ? Content::swap : Content::other;
    if (!is_swap && parsed && parsed->blocks * parsed->sectors_a_block() <= partition().size) {
        layout = *parsed;
        content = Content::ext;
    }
    if (const auto boot = ntfs::parse_boot_sector(data);
        content == Content::other && boot &&
        boot->clusters * boot->sectors_a_cluster() <= partition().size) {
        ntfs_ = *boot;
        want_record(ntfs::File::log);
        return;
    }
    if (!renew_volume(content, layout, {})) {
        next_volume();
        return;
    }
    volume_->geometry = {layout.block_size, layout.blocks, layout.first_block,
                         layout.blocks_a_group, layout.block_size};
    if (layout.has_plain_groups && volume_->geometry.groups() <= Groups::capacity) {
        step_ = Step::descriptors;
        wanted_ = {volume_->sector_of(layout.descriptor_table()), sectors_a_page};
    } else {
        begin_journal();
    }
}

// False if the partition's volume is as it was, or if there is no room for it.
bool Survey::renew_volume(Volume::Content content, const ext::Layout& ext,
                          const ntfs::Layout& ntfs) {
    Volume* volume = volumes_.at({device_, partition().start});
    if (volume != nullptr && volume->content == content && volume->ext == ext &&
        volume->ntfs == ntfs) {
        return false;
    }
    volume = volume != nullptr ? volume : std::ranges::find(volumes_, false, &Volume::is_used);
    if (volume == volumes_.end()) {
        return false;
    }
    volume_ = volume;
    volume->forget(pool_);
    volume->device = device_;
    volume->sectors = partition();
    volume->content = content;
    volume->ext = ext;
    volume->ntfs = ntfs;
    return true;
}

void Survey::take_descriptors(Bytes data) {
    const ext::Layout& layout = volume_->ext;
    const u64 count = volume_->geometry.groups();
    Groups& groups = volume_->groups;
    bool is_good = !data.empty();
    for (u64 at = 0; is_good && at < data.size() && groups.size() < count;
         at += layout.descriptor_size) {
        const u64 block = layout.bitmap_block(data.subspan(at, layout.descriptor_size));
        is_good = block < layout.blocks && groups.add(volume_->sector_of(block), pool_);
    }
    if (is_good && groups.size() < count) {
        wanted_.start = wanted_.end();
        return;
    }
    if (!is_good) {
        groups.clear(pool_);
    }
    begin_journal();
}

void Survey::begin_journal() {
    const ext::Layout& layout = volume_->ext;
    maps_.clear();
    maps_left_ = most_map_blocks;
    if (!volume_->is_ext()) {
        follow_journal(volume_->is_swap());
    } else if (layout.is_journal) {
        follow_journal(take_blocks({0, layout.blocks}));
    } else {
        follow_journal(!layout.has_journal || read_map_root(layout.journal_map, *this));
    }
}

void Survey::follow_journal(bool is_good) {
    if (is_good && !maps_.empty()) {
        step_ = Step::journal;
        map_ = maps_.pop_back();
        wanted_ = {volume_->sector_of(map_.block), volume_->ext.sectors_a_block()};
        return;
    }
    volume_->knows_journal = is_good;
    if (!is_good) {
        volume_->journal.clear();
    } else if (volume_->ext.has_journal) {
        void* page = pool_.take_page();
        volume_->follower = page != nullptr ? new (page) ext::JournalFollower : nullptr;
    }
    listener_.found(*std::exchange(volume_, nullptr));
    next_volume();
}

bool Survey::take_blocks(Range blocks) {
    const Geometry& geometry = volume_->geometry;
    if (!Range{0, geometry.blocks}.contains(blocks)) {
        return false;
    }
    Range joined{volume_->sector_of(blocks.start), blocks.size * geometry.sectors_a_block()};
    auto& parts = volume_->journal;
    for (size_t index = parts.size(); index-- != 0;) {
        if (const Range part = parts[index];
            part.start <= joined.end() && joined.start <= part.end()) {
            const u64 start = std::min(part.start, joined.start);
            joined = {start, std::max(part.end(), joined.end()) - start};
            parts.remove(parts[index]);
        }
    }
    return parts.push_back(joined);
}

bool Survey::take_map(ext::MapBlock map) {
    return map.block < volume_->ext.blocks && maps_left_-- != 0 && maps_.push_back(map);
}

} // namespace uw::cache

// A partition, or a disk that has none, with what is known of its content.
#pragma once

#include "eventlog/events.hpp"
#include "hv/base/static_vector.hpp"
#include "hv/memory/page_pool.hpp"
#include "introspect/cache/ext.hpp"

namespace uw::cache {

// Of a file system's blocks.
struct Group {
    u64 bitmap_block : 48;
    bool has_changed : 1; // Its bitmap, since the guest read it.
    bool is_from_journal : 1;
    u64 cached_at; // Where the guest keeps that bitmap in memory, or 0.
};

// Takes pages as it grows.
class Groups {
public:
    static constexpr size_t per_page = page_size / sizeof(Group);
    static constexpr size_t capacity = 256 * per_page;

    [[nodiscard]] bool add(u64 bitmap_block, PagePool& pool);
    void clear(PagePool& pool);

    size_t size() const { return size_; }
    Group& operator[](size_t index) const { return pages_[index / per_page][index % per_page]; }

    // The first whose bitmap is not before this block. Bitmaps lie in the order of their groups.
    size_t first_from(u64 block) const;

private:
    size_t size_ = 0;
    std::array<Group*, capacity / per_page> pages_{};
};

struct Volume {
    using Content = eventlog::CacheVolume::Content;

    static constexpr u64 whole_disk = bit(48);

    bool is_used() const { return sectors.size != 0; }
    bool holds(Place place) const {
        return place.device == device && sectors.contains(place.sector);
    }

    bool is_swap() const { return content == Content::swap; }
    bool is_ext() const { return content == Content::ext; }

    // These two are for one that `is_ext`.
    u64 block_at(u64 sector) const { return (sector - sectors.start) / layout.sectors_a_block(); }
    u64 sector_of(u64 block) const { return sectors.start + block * layout.sectors_a_block(); }

    bool journal_overlaps(Range some_sectors) const;
    void forget(PagePool& pool);

    u32 device = 0;
    Range sectors;
    Content content = Content::other;
    ext::Layout layout; // Empty unless it `is_ext`.

    bool knows_journal = false;
    StaticVector<Range, 32> journal; // In sectors of the disk.
    ext::JournalFollower* follower = nullptr;
    Groups groups; // All of them, or none.
};

class Volumes {
public:
    static constexpr size_t capacity = 16;

    // Null if none is known there.
    Volume* at(Place place);

    Volume* begin() { return volumes_.data(); }
    Volume* end() { return volumes_.data() + capacity; }

private:
    std::array<Volume, capacity> volumes_{};
    Volume* latest_ = volumes_.data();
};

} // namespace uw::cache

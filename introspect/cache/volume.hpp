// A partition, or a disk that has none, with what is known of its content.
#pragma once

#include "eventlog/events.hpp"
#include "hv/base/static_vector.hpp"
#include "hv/memory/page_pool.hpp"
#include "introspect/cache/ext.hpp"
#include "introspect/cache/ntfs.hpp"

namespace uw::cache {

// How a file system counts its blocks, which NTFS calls clusters.
struct Geometry {
    u32 block_size = 0;
    u64 blocks = 0;
    u32 first_block = 0; // Of the first group.
    u32 blocks_a_group = 0;
    u32 bitmap_size = 0; // Of a group, in bytes. At most a page.

    u64 groups() const { return (blocks - first_block + blocks_a_group - 1) / blocks_a_group; }
    u64 sectors_a_block() const { return block_size / disk::sector_size; }
};

// The blocks whose bitmap is in one piece.
struct Group {
    u64 bitmap_sector : 48;
    bool has_changed : 1; // Its bitmap, since the guest read it.
    bool is_from_journal : 1;
    u64 cached_at; // Where the guest keeps that bitmap in memory, or 0.
};

// Takes pages as it grows.
class Groups {
public:
    static constexpr size_t per_page = page_size / sizeof(Group);
    static constexpr size_t capacity = 256 * per_page;

    [[nodiscard]] bool add(u64 bitmap_sector, PagePool& pool);
    void clear(PagePool& pool);

    size_t size() const { return size_; }
    Group& operator[](size_t index) const { return pages_[index / per_page][index % per_page]; }

    // The first whose bitmap is not before this sector. Bitmaps lie in the order of their groups.
    size_t first_from(u64 sector) const;

    // The one whose bitmap starts there, or null.
    Group* with_bitmap_at(u64 sector) const;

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
    bool is_ntfs() const { return content == Content::ntfs; }
    bool has_blocks() const { return geometry.blocks != 0; }

    // These two are for one that `has_blocks`.
    u64 block_at(u64 sector) const { return (sector - sectors.start) / geometry.sectors_a_block(); }
    u64 sector_of(u64 block) const { return sectors.start + block * geometry.sectors_a_block(); }

    bool journal_overlaps(Range some_sectors) const;
    void forget(PagePool& pool);

    u32 device = 0;
    Range sectors;
    Content content = Content::other;
    ext::Layout ext;   // Empty unless it `is_ext`.
    ntfs::Layout ntfs; // Empty unless it `is_ntfs`.
    Geometry geometry; // Empty unless it is either.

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

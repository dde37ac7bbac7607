#include "introspect/cache/ext.hpp"

#include <algorithm>
#include <bit>

namespace uw::cache::ext {
namespace {

namespace super {
constexpr u64 blocks = 0x04, first_block = 0x14, log_block_size = 0x18, blocks_a_group = 0x20,
              magic = 0x38, compatible = 0x5c, incompatible = 0x60, read_only = 0x64, uuid = 0x68,
              journal_inode = 0xe0, descriptor_size = 0xfe, made_at = 0x108, journal_map = 0x10c,
              blocks_high = 0x150;
} // namespace super

constexpr u16 super_magic = 0xef53;
constexpr u32 smallest_block = 1024;
constexpr u32 compatible_journal = 0x4;
constexpr u32 incompatible_journal_device = 0x8;
constexpr u32 incompatible_meta_groups = 0x10;
constexpr u32 incompatible_64_bit = 0x80;
constexpr u32 read_only_clusters = 0x200;
constexpr u32 read_only_checksums = 0x400;

constexpr u32 short_descriptor = 32;
constexpr u64 descriptor_bitmap_high = 0x20;

constexpr u16 extent_magic = 0xf30a;
constexpr u64 extent_size = 12; // Of the header and of an index too.
constexpr u8 deepest_extent_tree = 5;
constexpr u32 longest_extent = 32768; // A larger length marks it as unwritten.
constexpr u64 direct_blocks = 12;

constexpr u32 journal_magic = 0xc03b'3998;
constexpr u32 journal_descriptor = 1;
constexpr u64 journal_header_size = 12;
constexpr u64 tag_flags = 7; // Their low byte, in every form of tag.
constexpr u8 tag_without_uuid = 2;
constexpr u8 tag_is_last = 8;

bool read_extents(Bytes node, u8 most_depth, MapReader& reader) {
    const u64 entries = little_endian<u16>(node, 2);
    const u16 depth = little_endian<u16>(node, 6);
    if (little_endian<u16>(node, 0) != extent_magic || depth > most_depth ||
        (entries + 1) * extent_size > node.size()) {
        return false;
    }
    for (u64 index = 1; index <= entries; ++index) {
        const Bytes entry = node.subspan(index * extent_size, extent_size);
        const auto block = [&](u64 low, u64 high) {
            return u64{little_endian<u16>(entry, high)} << 32 | little_endian<u32>(entry, low);
        };
        const u64 length = (little_endian<u16>(entry, 4) - 1U) % longest_extent + 1;
        if (depth == 0 ? !reader.take_blocks({block(8, 6), length})
                       : !reader.take_map({block(4, 8), static_cast<u8>(depth - 1), true})) {
            return false;
        }
    }
    return true;
}

bool read_pointer(u32 block, u8 depth, MapReader& reader) {
    return block == 0 || (depth == 0 ? reader.take_blocks({block, 1})
                                     : reader.take_map({block, static_cast<u8>(depth - 1), false}));
}

} // namespace

std::optional<Layout> parse_superblock(Bytes superblock) {
    const auto word = [&](u64 offset) { return little_endian<u32>(superblock, offset); };
    if (little_endian<u16>(superblock, super::magic) != super_magic ||
        word(super::log_block_size) > 2) {
        return std::nullopt;
    }
    const u32 incompatible = word(super::incompatible);
    const bool is_wide = (incompatible & incompatible_64_bit) != 0;
    const bool has_clusters = (word(super::read_only) & read_only_clusters) != 0;
    const bool has_journal =
        (word(super::compatible) & compatible_journal) != 0 && word(super::journal_inode) != 0;
    const Layout layout{
        .uuid = little_endian<decltype(Layout::uuid)>(superblock, super::uuid),
        .made_at = word(super::made_at),
        .block_size = smallest_block << word(super::log_block_size),
        .blocks = (is_wide ? u64{word(super::blocks_high)} << 32 : 0) | word(super::blocks),
        .first_block = word(super::first_block),
        .blocks_a_group = word(super::blocks_a_group),
        .descriptor_size =
            is_wide ? little_endian<u16>(superblock, super::descriptor_size) : short_descriptor,
        .has_plain_groups = !has_clusters && (incompatible & (incompatible_meta_groups |
                                                              incompatible_journal_device)) == 0,
        .is_journal = (incompatible & incompatible_journal_device) != 0,
        .has_journal = has_journal,
        .has_wide_blocks = is_wide,
        .has_checksums = (word(super::read_only) & read_only_checksums) != 0,
        .journal_map = little_endian<decltype(Layout::journal_map)>(superblock, super::journal_map),
    };
    const bool makes_sense = layout.first_block <= 1 && layout.blocks > layout.first_block &&
                             layout.blocks < bit(48) && layout.blocks_a_group != 0 &&
                             (has_clusters || layout.blocks_a_group <= 8 * layout.block_size) &&
                             std::has_single_bit(layout.descriptor_size) &&
                             layout.descriptor_size >= short_descriptor &&
                             layout.descriptor_size <= smallest_block;
    return makes_sense ? std::optional{layout} : std::nullopt;
}

u64 Layout::bitmap_block(Bytes descriptor) const {
    return u64{little_endian<u32>(descriptor, descriptor_bitmap_high)} << 32 |
           little_endian<u32>(descriptor, 0);
}

bool read_map_root(Bytes root, MapReader& reader) {
    if (little_endian<u16>(root, 0) == extent_magic) {
        return read_extents(root, deepest_extent_tree, reader);
    }
    for (u64 index = 0; index < root.size() / sizeof(u32); ++index) {
        const u8 depth = index < direct_blocks ? 0 : index - direct_blocks + 1;
        if (!read_pointer(little_endian<u32>(root, index * sizeof(u32)), depth, reader)) {
            return false;
        }
    }
    return little_endian<u32>(root, 0) != 0;
}

bool read_map_block(MapBlock which, Bytes block, MapReader& reader) {
    if (which.has_extents) {
        return read_extents(block, which.depth, reader);
    }
    for (u64 offset = 0; offset < block.size(); offset += sizeof(u32)) {
        if (!read_pointer(little_endian<u32>(block, offset), which.depth, reader)) {
            return false;
        }
    }
    // It counts as the file's, since it lies among the other blocks and so joins them up.
    return reader.take_blocks({which.block, 1});
}

// Data that starts like a header is escaped before it is written. Linux gives the journal its form
// of tags from the file system's features when it mounts it.
std::optional<u64> JournalFollower::take(const Layout& layout, Bytes block) {
    if (big_endian(block, 0) != journal_magic) {
        return next_ < count_ ? std::optional{homes_[next_++]} : std::nullopt;
    }
    count_ = next_ = 0;
    const u64 tag_size = layout.has_checksums ? 16 : layout.has_wide_blocks ? 12 : 8;
    bool is_last = big_endian(block, 4) != journal_descriptor;
    for (u64 at = journal_header_size;
         !is_last && at + tag_size <= block.size() && count_ < most_tags;) {
        const u64 high = layout.has_wide_blocks ? big_endian(block, at + 8) : 0;
        const u8 flags = little_endian<u8>(block, at + tag_flags);
        homes_[count_++] = high << 32 | big_endian(block, at);
        at += tag_size + ((flags & tag_without_uuid) != 0 ? 0 : sizeof layout.uuid);
        is_last = (flags & tag_is_last) != 0;
    }
    return std::nullopt;
}

} // namespace uw::cache::ext

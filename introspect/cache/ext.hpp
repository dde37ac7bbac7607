// What matters here of ext2, ext3 and ext4 (Documentation/filesystems/ext4/ in Linux).
#pragma once

#include "introspect/cache/bytes.hpp"
#include "introspect/cache/place.hpp"

#include <array>
#include <optional>

namespace uw::cache::ext {

inline constexpr Range superblock_bytes{1024, 1024};

// The parts of a superblock that only a new or resized file system changes.
struct Layout {
    std::array<u8, 16> uuid{};
    u32 made_at = 0;
    u32 block_size = 0; // At most a page.
    u64 blocks = 0;
    u32 first_block = 0;
    u32 blocks_a_group = 0;
    u32 descriptor_size = 0;

    bool has_plain_groups = false; // One table of descriptors, and a bit for each block.
    bool is_journal = false;       // The whole volume is another's.
    bool has_journal = false;
    bool has_wide_blocks = false;
    bool has_checksums = false;

    // The journal's block map or the root of its extent tree. Zeros if there is no copy of it.
    std::array<u8, 60> journal_map{};

    bool operator==(const Layout&) const = default;

    u64 sectors_a_block() const { return block_size / disk::sector_size; }
    u64 descriptor_table() const { return superblock_bytes.start / block_size + 1; }
    u64 bitmap_block(Bytes descriptor) const;
};

// Empty unless it is one that makes sense.
std::optional<Layout> parse_superblock(Bytes superblock);

// A block of a file's map that has yet to be read, and how many levels of map lie below it.
struct MapBlock {
    u64 block;
    u8 depth;
    bool has_extents;
};

class MapReader {
public:
    // Each returns false if it has no room.
    virtual bool take_blocks(Range blocks) = 0;
    virtual bool take_map(MapBlock map) = 0;

protected:
    ~MapReader() = default;
};

// False if the map is malformed or the reader has no room. Each step leads to a smaller depth.
[[nodiscard]] bool read_map_root(Bytes root, MapReader& reader);
[[nodiscard]] bool read_map_block(MapBlock which, Bytes block, MapReader& reader);

// Tells where each block that is written to a journal belongs, from the descriptors among them.
class JournalFollower {
public:
    // Takes the blocks in the order in which they are written. Empty for one of the journal's own.
    std::optional<u64> take(const Layout& layout, Bytes block);

private:
    static constexpr size_t most_tags = 509;

    u32 count_ = 0;
    u32 next_ = 0;
    std::array<u64, most_tags> homes_{};
};

} // namespace uw::cache::ext

// What matters here of NTFS: where its log and its bitmap of clusters lie. Both are files, and a
// record in the master file table (MFT) lists the extents of each.
#pragma once

#include "introspect/cache/bytes.hpp"
#include "introspect/cache/place.hpp"

#include <array>
#include <optional>

namespace uw::cache::ntfs {

// By their numbers in the MFT.
enum class File : u8 { log = 2, bitmap = 6 };

struct Extent {
    u64 first = 0; // In clusters.
    u64 count = 0;

    bool operator==(const Extent&) const = default;
};

// In the order of the file. Those past its end are empty, and all are if it is not known.
using Extents = std::array<Extent, 16>;

// What only a new, resized or repaired file system changes.
struct Layout {
    u64 serial = 0;
    u32 cluster_size = 0;
    u32 record_size = 0; // At most a page.
    u64 clusters = 0;
    u64 mft = 0; // Its first cluster. The records of the system's files follow it without a gap.
    Extents log{};
    Extents bitmap{};

    bool operator==(const Layout&) const = default;

    u64 sectors_a_cluster() const { return cluster_size / disk::sector_size; }

    // Counted from the start of the volume.
    Range sectors_of(File file) const {
        const u64 size = record_size / disk::sector_size;
        return {mft * sectors_a_cluster() + static_cast<u64>(file) * size, size};
    }
};

// Empty unless it is one that makes sense. It tells all but the extents.
std::optional<Layout> parse_boot_sector(Bytes sector);

// Of a file's data, from its record as that lies on the disk. They are inside the volume. None are
// given if the record is torn or malformed, or if the file has holes or too many extents.
Extents parse_extents(const Layout& layout, Bytes raw);

} // namespace uw::cache::ntfs

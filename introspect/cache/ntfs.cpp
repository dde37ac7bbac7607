#include "introspect/cache/ntfs.hpp"

#include <bit>

namespace uw::cache::ntfs {
namespace {

using disk::sector_size;

namespace boot {
constexpr u64 name = 0x03, sector_size = 0x0b, sectors_a_cluster = 0x0d, sectors = 0x28, mft = 0x30,
              clusters_a_record = 0x40, serial = 0x48;
} // namespace boot

namespace header {
constexpr u64 magic = 0x00, updates = 0x04, update_count = 0x06, attributes = 0x14, flags = 0x16;
} // namespace header

namespace attribute {
constexpr u64 type = 0x00, length = 0x04, is_elsewhere = 0x08, name_length = 0x09, flags = 0x0c,
              first_cluster = 0x10, runs = 0x20, allocated = 0x28, least_length = 0x18;
} // namespace attribute

constexpr u64 boot_name = 0x2020'2020'5346'544e; // "NTFS    "
constexpr u64 largest_cluster = bit(21);
constexpr u8 most_sectors_a_cluster = 0x80; // That can be given as a count.
constexpr u8 most_clusters_a_record = 0x7f;

constexpr u32 record_magic = 0x454c'4946; // "FILE"
constexpr u16 record_in_use = 1;
constexpr u32 type_data = 0x80;

// A byte that is too large for a count is the negative of a power of two.
u64 power_from(u8 byte) {
    const unsigned exponent = 0x100 - byte;
    return exponent < 32 ? bit(exponent) : 0;
}

// To show a torn write, the last word of each sector holds a serial number. The words that belong
// there are kept in an array, after that number.
class Record {
public:
    explicit Record(Bytes raw) : raw_(raw), updates_(little_endian<u16>(raw, header::updates)) {}

    u64 size() const { return raw_.size(); }

    bool is_whole() const {
        const u64 sectors = size() / sector_size;
        bool is_good = little_endian<u32>(raw_, header::magic) == record_magic &&
                       little_endian<u16>(raw_, header::update_count) == sectors + 1 &&
                       update_for(sectors) <= last_word;
        for (u64 sector = 0; sector < sectors; ++sector) {
            is_good = is_good && little_endian<u16>(raw_, sector * sector_size + last_word) ==
                                     little_endian<u16>(raw_, updates_);
        }
        return is_good;
    }

    // Of up to eight bytes. Past the end they are zero.
    u64 number(u64 offset, u64 width) const {
        u64 value = 0;
        for (u64 at = offset + width; at-- != offset;) {
            const u64 within = at % sector_size;
            const bool is_moved = within >= last_word && at < size();
            const u64 place = is_moved ? update_for(at / sector_size) + within - last_word : at;
            value = value << 8 | little_endian<u8>(raw_, place);
        }
        return value;
    }

private:
    static constexpr u64 last_word = sector_size - sizeof(u16);

    u64 update_for(u64 sector) const { return updates_ + (sector + 1) * sizeof(u16); }

    Bytes raw_;
    u64 updates_;
};

// The attribute that has the file's unnamed data. They are sorted by type, and end with the
// highest.
Range find_data(const Record& record) {
    for (u64 at = record.number(header::attributes, 2);;) {
        const u64 type = record.number(at + attribute::type, 4);
        const u64 length = record.number(at + attribute::length, 4);
        if (type > type_data || length < attribute::least_length || at + length > record.size()) {
            return {};
        }
        if (type == type_data && record.number(at + attribute::name_length, 1) == 0) {
            return {at, length};
        }
        at += length;
    }
}

// Each run is a byte with two widths, a count of clusters, and the signed distance from the start
// of the run before. A run without a distance is a hole.
Extents parse_runs(const Layout& layout, const Record& record, Range runs, u64 clusters) {
    Extents extents{};
    u64 first = 0;
    u64 at = runs.start;
    for (Extent& extent : extents) {
        const u64 count_width = record.number(at, 1) % 16;
        const u64 distance_width = record.number(at, 1) / 16;
        if (count_width > 8 || distance_width == 0 || distance_width > 8 ||
            at + 1 + count_width + distance_width > runs.end()) {
            break;
        }
        const u64 sign = bit(8 * distance_width - 1);
        first += (record.number(at + 1 + count_width, distance_width) ^ sign) - sign;
        extent = {first, record.number(at + 1, count_width)};
        if (first >= layout.clusters || extent.count == 0 ||
            extent.count > std::min(clusters, layout.clusters - first)) {
            break;
        }
        clusters -= extent.count;
        if (clusters == 0) {
            return extents;
        }
        at += 1 + count_width + distance_width;
    }
    return {};
}

} // namespace

std::optional<Layout> parse_boot_sector(Bytes sector) {
    const u64 unit = little_endian<u16>(sector, boot::sector_size);
    const u8 a_cluster = little_endian<u8>(sector, boot::sectors_a_cluster);
    const u8 a_record = little_endian<u8>(sector, boot::clusters_a_record);
    const u64 cluster =
        unit * (a_cluster <= most_sectors_a_cluster ? a_cluster : power_from(a_cluster));
    const u64 record =
        a_record <= most_clusters_a_record ? a_record * cluster : power_from(a_record);
    const u64 units = little_endian<u64>(sector, boot::sectors);
    const auto is_size = [](u64 size, u64 most) {
        return std::has_single_bit(size) && size >= sector_size && size <= most;
    };
    if (little_endian<u64>(sector, boot::name) != boot_name || !is_size(unit, page_size) ||
        !is_size(cluster, largest_cluster) || !is_size(record, page_size) || units >= bit(48)) {
        return std::nullopt;
    }
    const Layout layout{
        .serial = little_endian<u64>(sector, boot::serial),
        .cluster_size = static_cast<u32>(cluster),
        .record_size = static_cast<u32>(record),
        .clusters = units * unit / cluster,
        .mft = little_endian<u64>(sector, boot::mft),
    };
    const bool has_records =
        layout.mft < layout.clusters &&
        layout.sectors_of(File::bitmap).end() <= layout.clusters * layout.sectors_a_cluster();
    return has_records ? std::optional{layout} : std::nullopt;
}

Extents parse_extents(const Layout& layout, Bytes raw) {
    const Record record(raw);
    if (!record.is_whole() || (record.number(header::flags, 2) & record_in_use) == 0) {
        return {};
    }
    const Range data = find_data(record);
    const auto field = [&](u64 offset, u64 width) {
        return record.number(data.start + offset, width);
    };
    const u64 runs = field(attribute::runs, 2);
    // The flags are for compressed, encrypted and sparse data.
    if (runs >= data.size || field(attribute::is_elsewhere, 1) == 0 ||
        field(attribute::flags, 2) != 0 || field(attribute::first_cluster, 8) != 0) {
        return {};
    }
    return parse_runs(layout, record, {data.start + runs, data.size - runs},
                      field(attribute::allocated, 8) / layout.cluster_size);
}

} // namespace uw::cache::ntfs

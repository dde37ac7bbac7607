#include "introspect/cache/partitions.hpp"

#include <algorithm>
#include <bit>

namespace uw::cache {
namespace {

using disk::sector_size;

constexpr u64 mbr_entries = 446, mbr_entry_size = 16, mbr_signature_at = 510;
constexpr u64 mbr_type = 4, mbr_start = 8, mbr_size = 12;
constexpr u16 mbr_signature = 0xaa55;
constexpr u8 mbr_bootable = 0x80;
constexpr std::array<u8, 3> extended_types{0x05, 0x0f, 0x85};

constexpr u64 gpt_signature = 0x5452'4150'2049'4645; // "EFI PART"
constexpr u64 gpt_entries_at = 72, gpt_entry_count = 80, gpt_entry_size = 84;
constexpr u64 gpt_first = 32, gpt_last = 40;
constexpr u64 least_gpt_entry = 128;

// Of a GPT, or in a chain of logical partitions, which may loop.
constexpr u64 most_entries = 128;

// A FAT boot sector has the same signature.
bool is_mbr(Bytes sector) {
    bool has_flags = true;
    for (u64 at = mbr_entries; at < mbr_signature_at; at += mbr_entry_size) {
        has_flags = has_flags && (little_endian<u8>(sector, at) & ~mbr_bootable) == 0;
    }
    return has_flags && little_endian<u16>(sector, mbr_signature_at) == mbr_signature;
}

} // namespace

void PartitionReader::take(Bytes data) {
    switch (step_) {
    case Step::start:
        take_start(data);
        break;
    case Step::gpt_entries:
        take_gpt_entries(data);
        break;
    case Step::logical:
        take_mbr(data);
        break;
    }
    if (wanted_.size == 0 && partitions_.empty()) {
        add({0, Volume::whole_disk});
    }
}

void PartitionReader::take_start(Bytes data) {
    const Bytes header = data.subspan(std::min(sector_size, data.size()));
    entry_size_ = little_endian<u32>(header, gpt_entry_size);
    entries_left_ = most_entries;
    if (!is_mbr(data) || little_endian<u64>(header, 0) != gpt_signature ||
        entry_size_ < least_gpt_entry || entry_size_ > page_size ||
        !std::has_single_bit(entry_size_)) {
        take_mbr(data);
        return;
    }
    step_ = Step::gpt_entries;
    entries_left_ = std::min<u64>(little_endian<u32>(header, gpt_entry_count), most_entries);
    wanted_ = {little_endian<u64>(header, gpt_entries_at), sectors_a_page};
}

void PartitionReader::take_gpt_entries(Bytes data) {
    for (u64 at = 0; at < data.size() && entries_left_ != 0; at += entry_size_, --entries_left_) {
        const u64 first = little_endian<u64>(data, at + gpt_first);
        const u64 last = little_endian<u64>(data, at + gpt_last);
        if (little_endian<u64>(data, at) != 0 && first <= last) {
            add({first, last - first + 1});
        }
    }
    wanted_ = entries_left_ != 0 && !data.empty() ? Range{wanted_.end(), sectors_a_page} : Range{};
}

// A logical partition's start counts from its own table, and the next table's from the first.
void PartitionReader::take_mbr(Bytes data) {
    const u64 here = std::exchange(wanted_, {}).start;
    for (u64 at = mbr_entries; at < mbr_signature_at && is_mbr(data); at += mbr_entry_size) {
        const u8 type = little_endian<u8>(data, at + mbr_type);
        const u64 start = little_endian<u32>(data, at + mbr_start);
        if (std::ranges::find(extended_types, type) != extended_types.end()) {
            wanted_ = {extended_start_ + start, 1};
        } else if (type != 0) {
            add({here + start, little_endian<u32>(data, at + mbr_size)});
        }
    }
    extended_start_ = step_ == Step::start ? wanted_.start : extended_start_;
    step_ = Step::logical;
    wanted_ = --entries_left_ != 0 ? wanted_ : Range{};
}

void PartitionReader::add(Range sectors) {
    if (sectors.size != 0 && Range{0, Volume::whole_disk}.contains(sectors) &&
        std::ranges::none_of(partitions_, [&](Range other) { return other.overlaps(sectors); })) {
        partitions_.push_back(sectors);
    }
}

} // namespace uw::cache

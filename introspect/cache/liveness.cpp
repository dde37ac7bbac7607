#include "introspect/cache/liveness.hpp"

#include <bit>

namespace uw::cache {
namespace {

// Linux takes and frees blocks one at a time, or a word of them at once.
bool changes_bit_or_word(u64 before, u64 after) {
    const u64 changed = before ^ after;
    const unsigned half = static_cast<u32>(changed) != 0 ? 0 : 32;
    const auto word = static_cast<u32>(after >> half);
    return std::has_single_bit(changed) || after == 0 || after == ~u64{0} ||
           ((changed & ~(low_bits(32) << half)) == 0 && (word == 0 || word == ~u32{0}));
}

// A driver for NTFS takes or frees a whole run of clusters with one mask.
bool changes_run(u64 before, u64 after) {
    const u64 changed = before ^ after;
    const u64 lowest = changed & -changed;
    return ((changed + lowest) & changed) == 0 &&
           ((after & changed) == 0 || (before & changed) == 0);
}

} // namespace

Liveness::Bit Liveness::bit_for(Place place) {
    const Volume* volume = volumes_.at(place);
    if (volume == nullptr || volume->groups.size() == 0) {
        return {};
    }
    const Geometry& geometry = volume->geometry;
    const u64 block = volume->block_at(place.sector);
    if (block < geometry.first_block || block >= geometry.blocks) {
        return {};
    }
    const u64 counted = block - geometry.first_block;
    return {&volume->groups[counted / geometry.blocks_a_group], counted % geometry.blocks_a_group};
}

bool Liveness::is_clear(const Group& group, u64 index) const {
    const u8 byte = memory_.load<u8>({group.cached_at + index / 8}).value_or(0xff);
    return (byte & bit(index % 8)) == 0;
}

bool Liveness::is_free(Place place) {
    const Bit found = bit_for(place);
    if (found.group == nullptr) {
        return swap_.was_freed_after_read(place);
    }
    return found.group->cached_at != 0 && is_clear(*found.group, found.index);
}

void Liveness::learn(Group& group, Physical address, bool has_changed) {
    if (const auto frame = frames_.index_of(address)) {
        frames_.mark(*frame, true);
        group.cached_at = address.value;
        group.has_changed = has_changed;
        group.is_from_journal = false;
    }
}

void Liveness::check_in_use(Place place) {
    if (Group* group = bit_for(place).group; group != nullptr && is_free(place)) {
        group->cached_at = 0;
    }
}

bool Liveness::is_bitmap_change(Physical address, u64 before, u64 after) {
    bool is_plausible = true;
    for_each_in(frames_.index_of(address).value_or(0), [&](const Volume& volume, size_t index) {
        const Range bitmap{volume.groups[index].cached_at, volume.geometry.bitmap_size};
        if (bitmap.contains(address.value) && !changes_bit_or_word(before, after) &&
            !(volume.is_ntfs() && changes_run(before, after))) {
            is_plausible = false;
        }
    });
    return is_plausible;
}

bool Liveness::is_kept_by_process(Frames::Index frame) {
    bool is_ntfs = false;
    for_each_in(frame, [&](const Volume& volume, size_t) { is_ntfs = volume.is_ntfs(); });
    return is_ntfs;
}

void Liveness::lose(Frames::Index frame) {
    for_each_in(frame,
                [](const Volume& volume, size_t index) { volume.groups[index].cached_at = 0; });
    frames_.mark(frame, false);
}

void Liveness::lose_unmarked() {
    for (const Volume& volume : volumes_) {
        for (size_t index = 0; index < volume.groups.size(); ++index) {
            u64& address = volume.groups[index].cached_at;
            if (address != 0 && !frames_.is_marked(frames_.index_of({address}).value_or(0))) {
                address = 0;
            }
        }
    }
}

} // namespace uw::cache

// Tells whether a block has been freed, from the allocation bitmaps in the guest's own cache. Those
// on the disk lag by seconds.
//
// A request for a bitmap shows where the guest keeps it, and the bit is read there when it is
// needed. So the guest changes its bitmaps at no cost. Their frames are marked, and the caller must
// say when one is put to another use.
#pragma once

#include "hv/memory/guest_memory.hpp"
#include "introspect/cache/frames.hpp"
#include "introspect/cache/swap_owners.hpp"
#include "introspect/cache/volume.hpp"

namespace uw::cache {

class Liveness {
public:
    Liveness(const GuestMemory& memory, Frames& frames, Volumes& volumes, SwapOwners& swap)
        : memory_(memory), frames_(frames), volumes_(volumes), swap_(swap) {}

    // False if that is not known.
    bool is_free(Place place);

    // The guest holds a group's bitmap at this address.
    void learn(Group& group, Physical address, bool has_changed);

    // The guest is using a block, so a bitmap that calls it free is none any more.
    void check_in_use(Place place);

    // Whether a word of a marked frame has changed as a bitmap's would, or lies in no bitmap.
    bool is_bitmap_change(Physical address, u64 before, u64 after);

    // Whether a marked frame's bitmaps may be changed by a copy from a process: ntfs-3g is one.
    bool is_kept_by_process(Frames::Index frame);

    // Forgets the bitmaps in a marked frame.
    void lose(Frames::Index frame);

    // The same for all frames whose marks the caller has taken away.
    void lose_unmarked();

    // For a frame that still holds its bitmaps: first it calls `freed(Place)` for each block that
    // may have been freed, since nothing will tell afterwards.
    template <class Freed>
    void retire(Frames::Index frame, Freed freed) {
        u64 bits_left = 8 * page_size; // A hostile guest can put all its groups in one frame.
        for_each_in(frame, [&](const Volume& volume, size_t index) {
            const Group& group = volume.groups[index];
            const u64 blocks = volume.geometry.blocks_a_group;
            const u64 count = group.has_changed ? std::min(blocks, bits_left) : 0;
            const u64 first = volume.geometry.first_block + index * blocks;
            bits_left -= count;
            for (u64 at = 0; at < count; ++at) {
                if (is_clear(group, at)) {
                    freed(Place{volume.device, volume.sector_of(first + at)});
                }
            }
        });
        lose(frame);
    }

private:
    struct Bit {
        Group* group = nullptr;
        u64 index = 0;
    };

    Bit bit_for(Place place);
    bool is_clear(const Group& group, u64 index) const;

    template <class Visit>
    void for_each_in(Frames::Index frame, Visit visit) {
        const Range page = page_at(frames_.page_of(frame));
        for (const Volume& volume : volumes_) {
            for (size_t index = 0; index < volume.groups.size(); ++index) {
                if (const u64 at = volume.groups[index].cached_at; at != 0 && page.contains(at)) {
                    visit(volume, index);
                }
            }
        }
    }

    const GuestMemory& memory_;
    Frames& frames_;
    Volumes& volumes_;
    SwapOwners& swap_;
};

} // namespace uw::cache

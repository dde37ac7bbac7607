// For each frame of guest RAM, the place on disk that it holds, and the way back from the place.
//
// It takes at most 7 bytes a frame. Frames whose places hash alike form a chain. The bucket's
// number stands for the low bits of each place, so an entry keeps only the high ones, and the last
// entry of a chain has that number in place of a link.
#pragma once

#include "hv/memory/memory_map.hpp"
#include "hv/memory/page_pool.hpp"
#include "introspect/cache/place.hpp"

#include <optional>

namespace uw::cache {

// What has become of a frame since it was last read or written.
enum class State : u8 {
    none,
    clean,         // Nothing.
    swapped_out,   // The same, after a write to swap, which a kernel makes only to free it.
    inherited,     // It is an unchanged copy of the frame that held the place, which is gone.
    cleared,       // It was zeroed, and so used anew. Its next access shows what for.
    dirty,         // It was changed in place.
    doubtful,      // The kernel wrote to it, which can mean either.
    long_doubtful, // And no write to the disk has told which.
};

constexpr bool is_unchanged(State state) {
    return state == State::clean || state == State::swapped_out || state == State::inherited;
}

constexpr bool is_watched(State state) {
    return is_unchanged(state) || state == State::cleared;
}

constexpr bool is_doubtful(State state) {
    return state == State::doubtful || state == State::long_doubtful;
}

class Frames {
public:
    using Index = u32;

    // Places beyond these cannot be kept.
    static constexpr unsigned device_bits = 4;
    static constexpr unsigned sector_bits = 36;

    static u64 pages_needed(u64 ram_size);

    // The guest does not know the seed, and so cannot make one chain long.
    Frames(const MemoryMap& map, u64 seed);

    // False if memory ran out.
    [[nodiscard]] bool prepare(PagePool& pool);
    void clear();

    Index size() const { return size_; }
    std::optional<Index> index_of(Physical page) const;
    Physical page_of(Index frame) const;

    State state(Index frame) const { return static_cast<State>(state_field.get(entry(frame))); }

    // These three need a state other than `none`, and `set_state` keeps it so.
    Place place(Index frame) const;
    void set_state(Index frame, State state) {
        tell(frame, false);
        put(frame, state_field, static_cast<u64>(state));
    }
    void remove(Index frame);

    // No frame may have the place, and the frame must have none.
    void insert(Index frame, Place place, State state);
    std::optional<Index> find(Place place) const;

    // A flag that has nothing to do with the rest.
    bool is_marked(Index frame) const { return mark_field.get(entry(frame)) != 0; }
    void mark(Index frame, bool on) {
        tell(frame, on != is_marked(frame));
        put(frame, mark_field, on ? 1 : 0);
    }

    // Hears of each change to a frame beforehand, but for `clear`.
    class Witness {
    public:
        virtual void before_change(Index frame, bool of_mark) = 0;

    protected:
        ~Witness() = default;
    };
    void set_witness(Witness* witness) { witness_ = witness; }

private:
    static constexpr size_t entry_size = 6;
    static constexpr BitField state_field{0, 3};
    static constexpr BitField mark_field{3, 1};
    static constexpr BitField last_field{4, 1};

    struct Key {
        u32 bucket;
        u64 tag;
    };

    static unsigned bucket_bits_for(u64 frames);
    Key key_of(Place place) const;
    u32 scramble(u64 tag) const;
    u32 bucket_of(Index frame) const;
    u64 entry(Index frame) const;
    void tell(Index frame, bool of_mark) {
        if (witness_ != nullptr) [[unlikely]] {
            witness_->before_change(frame, of_mark);
        }
    }
    void put(Index frame, BitField field, u64 value);

    StaticVector<Range, MemoryMap::max_guest_banks> banks_; // The largest first.
    Witness* witness_ = nullptr;
    Index size_ = 0;
    u64 seed_;
    unsigned bucket_bits_ = 0;
    BitField link_field_{};
    BitField tag_field_{};
    BitField next_field_{}; // The link, with the flag that says what it is.
    std::span<u8> entries_;
    std::span<u32> buckets_; // The first frame of each chain, plus one.
};

} // namespace uw::cache

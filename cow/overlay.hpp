// What the guest has written to its disks since the oldest checkpoint, in blocks of a page. The
// disks themselves are the past. Each checkpoint has a layer, and the newest that has a block has
// all that was written to that block. Its user holds the lock of Disks.
#pragma once

#include "cow/layout.hpp"
#include "cow/room.hpp"
#include "hv/memory/sparse_map.hpp"

namespace uw::cow {

struct Block {
    // Bit N stands for sector N.
    u64 valid : 8;   // Written in this layer or an older one.
    u64 written : 8; // In this one.

    u64 is_spilled : 1;
    u64 where : 47; // A slot of the scratch partition, or else the number of a page of the pool.

    std::span<u8, page_size> bytes() const {
        return std::span<u8, page_size>{pointer_to<u8>(u64{where} << page_shift), page_size};
    }
};

class Overlay {
public:
    static constexpr unsigned sector_bits = 48;

    // A block's number, with its device above.
    using Key = u64;
    static Key key_of(Place place) {
        return (u64{place.device} << sector_bits | place.sector) / block_sectors;
    }
    static Place place_of(Key key) {
        return {static_cast<u32>(key * block_sectors >> sector_bits),
                key * block_sectors & low_bits(sector_bits)};
    }

    struct Entry {
        Key key;
        Block block;
    };

    Overlay(Room& room, const Layout& layout);

    // False if memory ran out.
    [[nodiscard]] bool prepare();

    size_t depth() const { return depth_; }
    u64 sectors_in(size_t layer) const { return sectors_[layer]; }
    u64 spilled() const { return spilled_; } // In blocks.

    // By the oldest `layers`. Nothing is valid in a block that they lack.
    Block find(Key key, size_t layers) const;
    bool has_any(u32 device, Range sectors) const;

    // The rest works on the newest layer.

    // Adds the block, with nothing valid, if the layer lacks it. Empty if the store is full, or
    // frozen.
    std::optional<Block> open(CpuId cpu, Key key);
    void mark_written(Key key, u8 sectors, u8 inherited);
    std::optional<Entry> first_from(Key key) const;

    // For a block in the pool, which always has a slot to go to. `spill` follows once it is there.
    u64 free_slot();
    void spill(Key key, u64 slot);

    // While a commit has been decided and is not done, the blocks must stay as its journal has
    // them.
    void freeze(bool is_frozen) { is_frozen_ = is_frozen; }
    bool is_frozen() const { return is_frozen_; }

    void push() { ++depth_; }
    void pop() { --depth_; } // An empty one.

    // Each deals with one block, and is false once the layer is empty.
    bool merge_one();
    bool discard_one();

private:
    SparseMap& newest() { return layers_[depth_ - 1]; }
    Block take_slot(u64 slot);
    void release(Block block);

    Room& room_;
    const Layout& layout_;
    SparseMap::Nodes nodes_;
    std::array<SparseMap, most_checkpoints> layers_;
    std::array<u64, most_checkpoints> sectors_{};
    size_t depth_ = 0;
    bool is_frozen_ = false;
    u64 pooled_ = 0;
    u64 spilled_ = 0;
    std::span<u64> slots_in_use_; // A bit each.
    size_t slot_hand_ = 0;
};

} // namespace uw::cow

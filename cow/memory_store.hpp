// Keeps RAM as it was at each checkpoint. The guest's RAM is always the present: a page is sealed
// until its first write, and copied then. Each checkpoint has a layer of such copies.
#pragma once

#include "cow/room.hpp"
#include "hv/memory/guest_memory.hpp"
#include "hv/memory/sparse_map.hpp"

namespace uw::cow {

class MemoryStore final : Keeper {
public:
    MemoryStore(GuestMemory& memory, PageWatches& watches, Room& room);

    size_t depth() const { return depth_; }
    u64 pages_in(size_t layer) const { return layers_[layer].size(); }

    // These are for a paused guest, and work on the newest layer. Each of the last three deals with
    // one page, and is false once the layer is empty.
    void push();
    void pop(); // An empty one.
    bool restore_one();
    bool merge_one();
    bool discard_one();

    // A device is about to write there. False if the store is full.
    [[nodiscard]] bool keep_for_device(CpuId cpu, std::span<const Range> memory);

    // From now until `pop`, writes go ahead unkept, and so the layer is worthless.
    void give_up() { has_given_up_ = true; }
    bool has_given_up() const { return has_given_up_; }

    // Within one page of RAM, as it was when that layer was pushed. `depth()` stands for now.
    [[nodiscard]] bool read(size_t layer, Physical address, std::span<u8> out);

    // The next page that the newest layer has, and whether it differs from its copy.
    struct Change {
        Physical page;
        bool differs;
    };
    std::optional<Change> change_from(Physical page);

private:
    bool keep(CpuId cpu, Physical page, Origin origin) override;
    bool copy(Physical page);
    SparseMap& newest() { return layers_[depth_ - 1]; }
    std::optional<SparseMap::Entry> take_first();

    Spinlock lock_; // Taken after that of Disks, and before that of PageWatches.
    GuestMemory& memory_;
    PageWatches& watches_;
    Room& room_;
    SparseMap::Nodes nodes_;
    std::array<SparseMap, most_checkpoints> layers_; // From a page's number to its copy.
    size_t depth_ = 0;
    std::atomic<bool> has_given_up_{false};
};

} // namespace uw::cow

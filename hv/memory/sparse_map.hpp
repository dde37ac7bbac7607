// An ordered map from numbers to words, for keys that come in runs: a tree of 64 branches a node.
// No choice of keys makes it slow. Its owner does the locking.
#pragma once

#include "hv/memory/slab.hpp"

#include <array>
#include <optional>

namespace uw {

class SparseMap {
    static constexpr unsigned index_bits = 6;
    static constexpr unsigned most_levels = 10;

    struct Node {
        u64 used;
        std::array<u64, bit(index_bits)> slots;
    };

public:
    // Maps that share one can hand each other their keys with no more memory than this.
    class Nodes : public Slab<Node> {
    public:
        explicit Nodes(PagePool& pool) : Slab(pool, &PagePool::borrow_page) {}
    };
    static constexpr u64 pages_for_one_key = 2;

    struct Entry {
        u64 key;
        u64 value;
    };

    SparseMap() = default;
    SparseMap(Nodes& nodes, unsigned key_bits)
        : nodes_(&nodes), top_shift_((key_bits - 1) / index_bits * index_bits) {}

    u64 size() const { return size_; }
    bool empty() const { return size_ == 0; }

    // Null if the key is not there.
    u64* find(u64 key) const;

    // Adds the key, with the value 0, if it is not there. Null when the pool is exhausted.
    u64* insert(u64 key);

    std::optional<Entry> first_from(u64 key) const;

    // Removes the lowest key.
    std::optional<Entry> take_first();

private:
    using Path = std::array<Node*, most_levels>; // From the bottom.

    static unsigned index_of(u64 key, unsigned shift) { return (key >> shift) % bit(index_bits); }
    void prune(const Path& path, u64 key, unsigned shift);

    Nodes* nodes_ = nullptr;
    unsigned top_shift_ = 0;
    Node* root_ = nullptr;
    u64 size_ = 0;
};

} // namespace uw

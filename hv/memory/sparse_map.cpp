#include "hv/memory/sparse_map.hpp"

#include <bit>

namespace uw {

u64* SparseMap::find(u64 key) const {
    Node* node = (key >> top_shift_) < bit(index_bits) ? root_ : nullptr;
    for (unsigned shift = top_shift_; node != nullptr; shift -= index_bits) {
        const unsigned index = index_of(key, shift);
        if (shift == 0) {
            return (node->used & bit(index)) != 0 ? &node->slots[index] : nullptr;
        }
        node = pointer_to<Node>(node->slots[index]);
    }
    return nullptr;
}

u64* SparseMap::insert(u64 key) {
    if (root_ == nullptr) {
        root_ = nodes_->make();
        if (root_ == nullptr) {
            return nullptr;
        }
    }
    Path path; // NOLINT: filled as far as it is read.
    Node* node = root_;
    for (unsigned shift = top_shift_; shift != 0; shift -= index_bits) {
        path[shift / index_bits] = node;
        u64& slot = node->slots[index_of(key, shift)];
        if (slot == 0) {
            slot = address_of(nodes_->make());
            if (slot == 0) {
                prune(path, key, shift);
                return nullptr;
            }
            node->used |= bit(index_of(key, shift));
        }
        node = pointer_to<Node>(slot);
    }
    const unsigned index = index_of(key, 0);
    size_ += (node->used & bit(index)) == 0 ? 1 : 0;
    node->used |= bit(index);
    return &node->slots[index];
}

// Where a node has nothing more, the search starts again from just past that node.
std::optional<SparseMap::Entry> SparseMap::first_from(u64 key) const {
    const Node* node = root_;
    for (unsigned shift = top_shift_; node != nullptr && (key >> top_shift_) < bit(index_bits);) {
        const u64 rest = node->used >> index_of(key, shift);
        if (rest == 0) {
            key = (key | low_bits(shift + index_bits)) + 1;
            node = root_;
            shift = top_shift_;
            continue;
        }
        if (const u64 skipped = std::countr_zero(rest); skipped != 0) {
            key = ((key >> shift) + skipped) << shift;
        }
        const u64 slot = node->slots[index_of(key, shift)];
        if (shift == 0) {
            return Entry{key, slot};
        }
        node = pointer_to<Node>(slot);
        shift -= index_bits;
    }
    return std::nullopt;
}

std::optional<SparseMap::Entry> SparseMap::take_first() {
    if (root_ == nullptr) {
        return std::nullopt;
    }
    Path path; // NOLINT: filled below.
    Entry entry{0, address_of(root_)};
    for (unsigned level = top_shift_ / index_bits + 1; level-- != 0;) {
        path[level] = pointer_to<Node>(entry.value);
        const unsigned index = std::countr_zero(path[level]->used);
        entry = {entry.key << index_bits | index, path[level]->slots[index]};
    }
    --size_;
    prune(path, entry.key, 0);
    return entry;
}

// Clears a slot, and frees each node that this leaves empty.
void SparseMap::prune(const Path& path, u64 key, unsigned shift) {
    for (; shift <= top_shift_; shift += index_bits) {
        Node* node = path[shift / index_bits];
        node->slots[index_of(key, shift)] = 0;
        node->used &= ~bit(index_of(key, shift));
        if (node->used != 0) {
            return;
        }
        nodes_->destroy(node);
    }
    root_ = nullptr;
}

} // namespace uw

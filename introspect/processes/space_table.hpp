// The live address spaces, found by the address of a root page table.
#pragma once

#include "hv/memory/slab.hpp"

#include <array>

namespace uw::processes {

struct Space {
    // A way to the space from one of its roots.
    struct Key {
        Physical root;
        Space* space = nullptr;
        Key* next = nullptr;
    };

    u64 id = 0;
    u64 entered_from = 0; // The space that its first CPU left for it.
    Key first;            // The root that was loaded first. It is the one that is watched.
    Key second;           // Its twin under page-table isolation, if `space` is set.

    // A CR3 operand for one twin, XORed with this, is the operand for the other.
    u64 twin_difference = 0;

    // Where the last space that was entered from this one had a page. A fork's has the same.
    Virtual childs_page;

    Ticks cpu_time = 0;
    u64 switches = 0;
    u64 user_samples = 0; // How often a sampler has found it running user code.

    Space* older = nullptr;
    Space* younger = nullptr;

    bool has_twin() const { return second.space != nullptr; }
};

class SpaceTable {
    static constexpr unsigned bucket_bits = 12;

public:
    static constexpr size_t buckets = bit(bucket_bits);

    explicit SpaceTable(PagePool& pool) : spaces_(pool) {}

    Space* find(Physical root) {
        const Space::Key* key = link_to(root);
        return key != nullptr ? key->space : nullptr;
    }

    // Null if the pool is exhausted. No space may have the root yet.
    Space* add(Physical root) {
        Space* space = spaces_.make();
        if (space != nullptr) {
            insert(*space, space->first, root);
            space->older = std::exchange(youngest_, space);
            (space->older != nullptr ? space->older->younger : oldest_) = space;
        }
        return space;
    }

    Space* add_copy(const Space& original) {
        Space* space = add(original.first.root);
        if (space != nullptr) {
            const Space links = std::exchange(*space, original);
            space->first = links.first;
            space->older = links.older;
            space->younger = nullptr;
            if (original.has_twin()) {
                add_twin(*space, original.second.root);
            }
        }
        return space;
    }

    void add_twin(Space& space, Physical root) { insert(space, space.second, root); }

    void remove(Space& space) {
        link_to(space.first.root) = space.first.next;
        if (space.has_twin()) {
            link_to(space.second.root) = space.second.next;
        }
        (space.older != nullptr ? space.older->younger : oldest_) = space.younger;
        (space.younger != nullptr ? space.younger->older : youngest_) = space.older;
        spaces_.destroy(&space);
    }

    Space* oldest() const { return oldest_; }
    Space* youngest() const { return youngest_; }

    // For going through all spaces in portions.
    template <class Visit>
    void for_each_in(size_t bucket, Visit visit) {
        for (const Space::Key* key = buckets_[bucket]; key != nullptr; key = key->next) {
            if (key == &key->space->first) {
                visit(*key->space);
            }
        }
    }

private:
    void insert(Space& space, Space::Key& key, Physical root) {
        key = {root, &space, nullptr};
        link_to(root) = &key;
    }

    // The pointer that leads to the root's key, or the null one at the end of its chain.
    Space::Key*& link_to(Physical root) {
        Space::Key** link =
            &buckets_[((root.value >> page_shift) * golden_ratio) >> (64 - bucket_bits)];
        while (*link != nullptr && (*link)->root != root) {
            link = &(*link)->next;
        }
        return *link;
    }

    Slab<Space> spaces_;
    Space* oldest_ = nullptr;
    Space* youngest_ = nullptr;
    std::array<Space::Key*, buckets> buckets_{};
};

} // namespace uw::processes

// Remembers which frame the kernel last copied a cached page to. It may have moved the page, as
// Linux does to compact memory. Old entries give way to new ones.
#pragma once

#include "introspect/cache/frames.hpp"

namespace uw::cache {

class Copies {
public:
    using Index = Frames::Index;

    void note(Index original, Index copy) {
        by_original_[original % size] = {original + 1, copy};
        by_copy_[copy % size] = original + 1;
    }

    std::optional<Index> copy_of(Index original) const {
        const Pair pair = by_original_[original % size];
        return pair.original == original + 1 && by_copy_[pair.copy % size] == pair.original
                   ? std::optional{pair.copy}
                   : std::nullopt;
    }

    void forget_original(Index frame) {
        if (Pair& pair = by_original_[frame % size]; pair.original == frame + 1) {
            pair = {};
        }
    }

    void forget_copy(Index frame) {
        if (Index& original = by_copy_[frame % size];
            original != 0 && copy_of(original - 1) == frame) {
            original = 0;
        }
    }

    void clear() { by_original_.fill({}); }

private:
    static constexpr size_t size = 2048;

    // In both tables an original is one more than its index, so that zero is none.
    struct Pair {
        Index original;
        Index copy;
    };

    std::array<Pair, size> by_original_{};
    std::array<Index, size> by_copy_{};
};

} // namespace uw::cache

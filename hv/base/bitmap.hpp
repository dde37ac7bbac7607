// Bits that a processor reads, in pages of their own.
#pragma once

#include "hv/base/address.hpp"

#include <array>

namespace uw {

template <size_t Bytes>
struct alignas(page_size) Bitmap {
    std::array<u8, Bytes> bytes{};

    void set(u64 index) { bytes[index / 8] |= bit(index % 8); }
    void clear(u64 index) { bytes[index / 8] &= ~bit(index % 8); }
    void put(u64 index, bool on) { on ? set(index) : clear(index); }
};

} // namespace uw

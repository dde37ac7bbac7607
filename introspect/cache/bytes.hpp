// Numbers in a block that came from a disk. Past its end they are zero.
#pragma once

#include "hv/base/types.hpp"

#include <cstring>
#include <span>

namespace uw::cache {

using Bytes = std::span<const u8>;

template <class T>
T little_endian(Bytes bytes, u64 offset) {
    T value{};
    if (offset <= bytes.size() && sizeof value <= bytes.size() - offset) {
        std::memcpy(&value, &bytes[offset], sizeof value);
    }
    return value;
}

inline u32 big_endian(Bytes bytes, u64 offset) {
    return __builtin_bswap32(little_endian<u32>(bytes, offset));
}

} // namespace uw::cache

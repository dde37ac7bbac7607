// An object as the bytes that it is made of.
#pragma once

#include "hv/base/types.hpp"

#include <span>
#include <type_traits>

namespace uw {

// They are constant if it is.
template <class T>
    requires std::is_trivially_copyable_v<T>
auto bytes_in(T& object) {
    using Byte = std::conditional_t<std::is_const_v<T>, const u8, u8>;
    return std::span<Byte>{reinterpret_cast<Byte*>(&object), sizeof object};
}

} // namespace uw

// Stands in for hv/base/now.hpp. Time passes only as it is read, so a busy host times nothing out.
#pragma once

#include "hv/base/types.hpp"

#include <atomic>

namespace uw {

inline Ticks now() {
    constexpr Ticks step = 1000;
    static std::atomic<Ticks> counter{bit(40)};
    return counter.fetch_add(step, std::memory_order_relaxed);
}

} // namespace uw

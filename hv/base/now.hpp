#pragma once

#include "hv/base/types.hpp"

namespace uw {

// The time-stamp counter.
inline Ticks now() {
    return __builtin_ia32_rdtsc();
}

} // namespace uw

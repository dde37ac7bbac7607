// A model machine for the fuzzers that need guest memory.
#pragma once

#include "tests/fuzz/fuzz.hpp"
#include "tests/unit/hv/machine.hpp"

namespace uw::model {

// The upper half of the hypervisor's memory is poisoned, so that any access to it is a finding.
inline constexpr Range forbidden{reserved.start + reserved.size / 2, reserved.size / 2};
Machine& machine();

// A few pages of guest RAM, which hold the page tables too.
inline constexpr Range playground{ram.start, 4 * page_size};

// Mostly one at an edge of something.
u64 any_address(FuzzedDataProvider& input);

// Clears the playground, and scatters addresses over it. Gives paging from its first page.
Paging scatter(FuzzedDataProvider& input);

} // namespace uw::model

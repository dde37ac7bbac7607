// What the fuzzers share. Each is a `fuzz` function, and the sanitizers judge it too.
#pragma once

#include "tests/unit/hv/machine.hpp"

#include <fuzzer/FuzzedDataProvider.h>

#include <source_location>

namespace uw::model {

using Bytes = std::vector<u8>;

void fuzz(FuzzedDataProvider& input);

void check(bool condition, std::source_location place = std::source_location::current());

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

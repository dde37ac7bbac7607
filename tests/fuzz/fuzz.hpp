// What the fuzzers share. Each is a `fuzz` function, and the sanitizers judge it too.
#pragma once

#include "hv/base/types.hpp"

#include <fuzzer/FuzzedDataProvider.h>

#include <source_location>
#include <vector>

namespace uw::model {

using Bytes = std::vector<u8>;

void fuzz(FuzzedDataProvider& input);

void check(bool condition, std::source_location place = std::source_location::current());

} // namespace uw::model

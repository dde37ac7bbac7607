#include "tests/fuzz/fuzz.hpp"

#include <cstdio>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    FuzzedDataProvider input(data, size);
    uw::model::fuzz(input);
    return 0;
}

namespace uw::model {

void check(bool condition, std::source_location place) {
    if (!condition) {
        std::fprintf(stderr, "%s:%u: the check has failed\n", place.file_name(), place.line());
        std::abort();
    }
}

} // namespace uw::model

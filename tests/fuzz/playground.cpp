#include "tests/fuzz/playground.hpp"

#include <sanitizer/asan_interface.h>

namespace uw::model {

Machine& machine() {
    static Machine* const only = [] {
        auto* made = new Machine;
        __asan_poison_memory_region(pointer_to<void>(forbidden.start), forbidden.size);
        return made;
    }();
    return *only;
}

u64 any_address(FuzzedDataProvider& input) {
    const u64 anchor = input.PickValueInArray<u64>(
        {playground.start, playground.start + page_size, playground.start + 2 * page_size, 0,
         reserved.start, forbidden.start, reserved.end(), ram.end(), bit(32), bit(47), bit(63)});
    switch (input.ConsumeIntegralInRange(0, 3)) {
    case 0:
        return anchor + input.ConsumeIntegral<u8>();
    case 1:
        return anchor + input.ConsumeIntegral<std::int16_t>();
    case 2:
        return anchor | input.ConsumeIntegral<u8>() | u64{input.ConsumeIntegral<u32>()} << 32;
    default:
        return input.ConsumeIntegral<u64>();
    }
}

// The first and last entries of each table are the easiest to reach.
Paging scatter(FuzzedDataProvider& input) {
    machine();
    std::memset(pointer_to<void>(playground.start), 0, playground.size);
    for (int count = input.ConsumeIntegralInRange(0, 31); count > 0; --count) {
        const u64 page = input.ConsumeIntegralInRange(0, 3) * page_size;
        const u64 index = input.ConsumeIntegral<std::int8_t>() / 16 & 511;
        word_at(playground.start + page + 8 * index) = any_address(input);
    }
    return {input.ConsumeBool() ? Paging::Mode::five_levels : Paging::Mode::four_levels,
            {playground.start}};
}

} // namespace uw::model

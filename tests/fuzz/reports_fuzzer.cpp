// A list of processes is taken only if its pids rise, and a refused one leaves the last in place.
#include "introspect/hidden/report.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace uw::model {

void fuzz(FuzzedDataProvider& input) {
    static hidden::Report report;
    report.clear();
    for (size_t count = 0; input.remaining_bytes() != 0; check(report.latest().size() == count)) {
        const std::span room = report.room_for(input.ConsumeIntegral<u8>());
        std::ranges::fill(room, 0);
        input.ConsumeData(room.data(), room.size());
        const u64 possible = input.ConsumeIntegral<u64>();
        if (!room.empty() && report.accept(possible, input.ConsumeBool())) {
            count = room.size() / sizeof(UwProcess);
            check(std::ranges::adjacent_find(report.latest(), std::greater_equal{},
                                             &UwProcess::pid) == report.latest().end());
            report.for_each_change([](const UwProcess* before, const UwProcess* now) {
                check(now != nullptr ? report.has(now->pid) : !report.has(before->pid));
            });
        }
    }
}

} // namespace uw::model

// A probe's program that passes the check ends, and keeps to guest RAM and to its own room.
#include "introspect/probes/interpreter.hpp"
#include "tests/fuzz/playground.hpp"

namespace uw::model {

void fuzz(FuzzedDataProvider& input) {
    const Paging scattered = scatter(input);
    VirtualReader memory(machine().memory, input.ConsumeBool() ? scattered : Paging{});
    const u64 argument = any_address(input);
    Bytes storage(input.ConsumeIntegralInRange<size_t>(1, probes::Values::max_bytes));
    const Bytes code = input.ConsumeRemainingBytes<u8>();
    if (probes::Program::is_valid(code)) {
        const auto program = std::make_unique<probes::Program>();
        program->load(code);
        probes::Values values(storage);
        run(*program, memory, nullptr, argument, values);
        Bytes answer(2 * probes::Values::max_bytes);
        eventlog::FieldBuffer buffer(answer);
        values.write(buffer);
        check(!buffer.overflowed());
    }
}

} // namespace uw::model

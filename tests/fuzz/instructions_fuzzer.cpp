// An emulated access to a device changes one register at most, and passes just its instruction.
#include "hv/emulate/memory_instruction.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace uw::model {

void fuzz(FuzzedDataProvider& input) {
    const unsigned bits = input.PickValueInArray({16, 32, 64});
    const u64 value = input.ConsumeIntegral<u64>();
    const Bytes code = input.ConsumeRemainingBytes<u8>();
    Decoded decoded;
    const auto move = decode(code, bits, decoded) ? MemoryInstruction::from(decoded) : std::nullopt;
    if (!move) {
        return;
    }
    Vcpu& vcpu = *machine().cpu(1).vcpu;
    check(vcpu.write_register(orders::Register::rip, 0));
    vcpu.registers().values.fill(~value);
    check(std::has_single_bit(move->size()) && move->size() <= bits / 8 + (bits == 16 ? 2 : 0));
    check(std::bit_width(move->value_written(vcpu)) <= u64{8} * move->size());

    move->finish(vcpu, value);
    const auto kept = std::ranges::count(vcpu.registers().values, ~value);
    check(kept >= std::ssize(vcpu.registers().values) - (move->reads() ? 1 : 0));
    check(vcpu.instruction_pointer().value == decoded.length && decoded.length <= code.size());
}

} // namespace uw::model
